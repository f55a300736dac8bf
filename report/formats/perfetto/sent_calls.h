// In a stream, a call of HIP or OpenCL may be sent long before the work that it gave the GPU is
// done. Such a call begins a flow in case, and is remembered here so that the work can end that
// flow.
#pragma once

#include "core/profile.h"

// All zeros is an empty one. It holds only the latest calls.
struct sent_calls {
	struct map recent, older; // by thread: its calls, in order
	size_t count;		  // of the recent ones
};

void sent_calls_add(struct sent_calls *calls, const struct range_row *call, uint64_t flow);
// The flow of the call that the thread was in at that time, or 0. Each is given once.
uint64_t sent_calls_take_flow(struct sent_calls *calls, int64_t thread, int64_t time_ns);
void sent_calls_fini(struct sent_calls *calls);
