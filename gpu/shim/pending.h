// Work that has been handed to a GPU, until its times have been read.
//
// A GPU writes those times into the work's completion signal. If the program gave one, the shim
// only reads it, and does so before the program can use it again. If not, the shim lends one. So
// the program never waits for the shim to pass a completion on.
#pragma once

#include "gpu/shim/runtime.h"

struct queue_progress {
	uint64_t retired; // the packets up to this position are known to be over
};

struct work {
	struct ring_record record; // to send at its end; of kind 0 for none
	hsa_agent_t agent;
	hsa_signal_t signal;
	bool is_lent;
	bool waits_for_earlier;
	uint64_t before; // a kernel's end time, or a copy's value, in the signal at the start
	struct queue_progress *queue;
	uint64_t position;
};

static inline amd_signal_t *signal_fields(hsa_signal_t signal)
{
	return (amd_signal_t *)(uintptr_t)signal.handle;
}

// Starts the thread that collects when nothing else does.
bool pending_start(void);
void pending_stop(void);
// Only when the runtime shuts down: until then HIP may look at one that it found in a packet.
void pending_destroy_signals(void);

// Gives the work a signal to end with, and puts that in the packet's empty place for one. False if
// there is none to be had.
bool pending_lend_signal(struct work *work, uint64_t *place);
void pending_add(const struct work *work);
// Sends the ends of all that has finished.
void pending_collect(void);
// Before the program's signal is used again, or destroyed.
void pending_settle(hsa_signal_t signal);
// After a queue has been destroyed.
void pending_forget(const struct queue_progress *queue);
