// How much of the time each GPU worked, and when it stood idle.
#pragma once

#include "core/profile.h"

// It ended with work from that thread.
struct gpu_gap {
	int64_t thread, start_ns, end_ns;
	int64_t submit_ns; // of that work, if it is known
};

// Work on several queues overlaps, and that time counts once.
struct gpu_use {
	int64_t gpu;
	int64_t kernel_ns, busy_ns; // the latter with copies
	int64_t first_ns, last_ns;
	VEC(struct gpu_gap) gaps; // between those two
};

struct gpu_uses {
	struct gpu_use *at;
	size_t len, cap;
	int64_t span_ns; // the time that was recorded
};

// Those that had work, in the order of their keys.
void gpu_uses_find(struct gpu_uses *uses, const struct profile *profile);
void gpu_uses_fini(struct gpu_uses *uses);

// Whether the host waits for the GPU in that call.
bool range_awaits_gpu(const struct range_row *range);
