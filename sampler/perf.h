// Registers and stack of a running thread from perf_event, which never stops it. The kernel takes a
// sample each time the thread has used one period of CPU time; only the latest is of interest.
#pragma once

#include "symbolize/stack_copy.h"

enum {
	PERF_STACK_BYTES = 40 * 1024
};

// NULL, with errno set, if perf_event is not allowed or out of room.
struct perf_source *perf_open(int tid, int64_t period_ns);
void perf_close(struct perf_source *source);

// At perf_event_paranoid 2 an ordinary user gets no samples while the thread is in the kernel.
bool perf_omits_kernel(const struct perf_source *source);

enum perf_result {
	PERF_NOTHING,
	PERF_OLD, // the same sample as last time
	PERF_FRESH,
};

// *stack starts at sp, and holds until the next call on any source.
enum perf_result perf_latest(struct perf_source *source, struct regs *regs,
			     struct stack_range *stack);
