// What the parts of the Perfetto writer share.
#pragma once

#include "core/profile.h"
#include "report/formats/perfetto/lanes.h"
#include "report/formats/perfetto/sent_calls.h"

struct groups {
	struct map numbers;
	VEC(struct lanes) list;
};

struct perfetto {
	const struct profile *profile;
	struct trace trace;
	int64_t *process_tracks, *thread_tracks; // by key; 0 for key 0
	int64_t *stack_tracks;			 // by a thread's key

	// A stream adds one profile after another, and these last from each to the next.
	VEC(struct thread_slices) threads;
	struct groups queues, copies, domains;
	struct map launch_tracks; // by thread
	uint64_t last_flow;
	struct sent_calls sent_calls;
};

void perfetto_add_findings(struct perfetto *perfetto);
// Stacks as slices on each thread's track, and its states on one beside that. Each thread's last
// slices stay open until perfetto_end_samples(), or in a stream until a sample that has no state.
void perfetto_add_samples(struct perfetto *perfetto);
void perfetto_end_samples(struct perfetto *perfetto);
// Kernels with their flows, copies and ranges.
void perfetto_add_gpu_work(struct perfetto *perfetto);
// Forgets their tracks.
void perfetto_end_gpu_work(struct perfetto *perfetto);
