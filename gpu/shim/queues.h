// The program's queues. They stay the runtime's own: the shim adds no packet, moves none, and
// passes each index and each ring of a doorbell on unchanged.
#pragma once

#include <hsa/amd_hsa_queue.h>
#include <pthread.h>

#include "gpu/shim/pending.h"

// What the shim knows of the packet in one slot of the ring.
struct claim {
	uint64_t seen;	   // the index of the last packet that it has dealt with there, plus 1
	uint64_t followed; // likewise, of the last that was reserved together with a later one
	uint32_t tid;	   // the thread that reserved the slot
};

struct queue {
	struct queue *next;	   // in its bucket; a queue is used again, and never freed
	_Atomic uint64_t doorbell; // 0 while it is free
	unsigned users;		   // cooperative and counted queues are shared
	amd_queue_t *fields;
	hsa_agent_t agent;
	uint16_t device;
	struct claim *claims;
	struct queue_progress progress;

	pthread_mutex_t lock;
	uint64_t unseen; // the first index that may not have been dealt with
};

// NULL unless the signal is the doorbell of a queue that is watched. It takes no lock.
struct queue *queue_of_doorbell(hsa_signal_t doorbell);
// After the runtime has shut down, which destroys what is left.
void queues_forget_all(void);
