// AQL queues, read from the target's memory.
#pragma once

#include "gpu/target.h"

struct gpu_queue {
	uint64_t address, ring, doorbell, id;
	uint64_t size; // in packets
	uint64_t written, read;
};

// Whether that page starts with a queue that a GPU serves. If so, it fills *queue.
bool gpu_queue_read(const struct gpu_target *target, uint64_t address, struct gpu_queue *queue);

static inline bool gpu_queue_is_busy(const struct gpu_queue *queue)
{
	return queue->written > queue->read;
}

// What a busy queue is at.
struct gpu_backlog {
	uint64_t kernel_object; // 0 if it waits for a signal, or is at another kind of packet
	uint64_t kernel_before; // if another: hardware may step past one that still runs
	uint64_t kernels_behind;
};

struct gpu_backlog gpu_queue_backlog(const struct gpu_target *target,
				     const struct gpu_queue *queue);
