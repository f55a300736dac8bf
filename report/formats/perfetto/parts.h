// What the parts of the Perfetto writer share.
#pragma once

#include "core/profile.h"
#include "report/formats/perfetto/trace.h"

struct perfetto {
	const struct profile *profile;
	struct trace trace;
	int64_t *process_tracks, *thread_tracks; // by key; 0 for key 0
};

// Stacks as slices on each thread's track, and its states on one beside that.
void perfetto_add_samples(struct perfetto *perfetto);
// Kernels with their flows, copies and ranges.
void perfetto_add_gpu_work(struct perfetto *perfetto);
