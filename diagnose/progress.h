// Whether the tree is getting anywhere: CPU time outside wait loops above 1 % of a core, a GPU
// kernel that finishes, or a sustained transfer of data. Periodic wake-ups and log lines are
// neither.
#pragma once

#include "core/tally.h"

struct progress_point {
	int64_t time_ns;
	double credit_ns; // in all, so far
};

// Work is counted as credit: the length of time for which it would be just enough. All zeros is
// before the first look.
struct progress {
	VEC(struct progress_point) points; // of the last second or so
	int64_t work_cpu_ns, spin_cpu_ns, next_traffic_ns;
	uint64_t gpu_steps;
	bool is_blind, may_miss_traffic;
	bool moving;
	int64_t moving_since_ns;
	struct progress_point last; // the latest time up to which there was progress
};

// Whether the tally should have its traffic counted before it is added.
bool progress_wants_traffic(const struct progress *progress, const struct tally *tally);
void progress_add(struct progress *progress, const struct tally *tally);

// Whether psamp has seen all of the tree make no progress for that long.
bool progress_has_stalled(const struct progress *progress, int64_t now_ns, int64_t span_ns);

void progress_fini(struct progress *progress);
