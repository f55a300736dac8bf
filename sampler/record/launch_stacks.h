// The stacks from which kernels are launched. A thread offers one by waiting, with its registers
// in the ring, so no stop is needed. Such a stack is no sample, and stands for no time.
#pragma once

#include "gpu/sink.h"
#include "sampler/doorbell.h"
#include "sampler/observe/capture.h"
#include "sampler/record/recorder.h"

// All zeros is one that takes none.
struct launch_stacks {
	struct ring_header *ring;
	struct doorbell *doorbell;
	pthread_t listener;
	atomic_bool is_closing;
	struct capture_queue captures;
	struct backtrace backtrace;
};

// The struct must not move until launch_stacks_stop().
void launch_stacks_start(struct launch_stacks *stacks, struct ring_header *ring,
			 struct doorbell *doorbell);
void launch_stacks_stop(struct launch_stacks *stacks);

// Takes the stack of a thread of that process which is waiting, if one is, and lets it go.
void launch_stacks_take(struct launch_stacks *stacks, struct process *process,
			struct recorder *recorder, struct gpu_sink *sink);
