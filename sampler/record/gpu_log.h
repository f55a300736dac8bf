// Takes in the rings of the shims in the tree, and writes what they hold to the journal.
#pragma once

#include "gpu/activity.h"
#include "gpu/feed.h"
#include "sampler/record/recorder.h"

struct gpu_log {
	struct targets *targets;
	struct recorder *recorder;
	int listener;	// -1 without a shim
	bool finishing; // no ring waits any longer for psamp to meet its owner
	uint64_t kernels_ended;
	VEC(struct shim_link *) links;
};

void gpu_log_init(struct gpu_log *log, struct targets *targets);
// Call it before each burial of what has ended: it points to processes, and needs threads' names.
void gpu_log_drain(struct gpu_log *log);
// Writes the kernels and ranges that are still open.
void gpu_log_finish(struct gpu_log *log);
void gpu_log_fini(struct gpu_log *log);

// Once a process has ended, or the recording has.
void gpu_note_missing_shim(const struct process *process);
