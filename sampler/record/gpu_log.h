// Takes in the rings of the shims and OpenCL layers in the tree, and writes what they hold to the
// journal.
#pragma once

#include "sampler/doorbell.h"
#include "sampler/record/recorder.h"

struct gpu_log {
	struct targets *targets;
	struct recorder *recorder;
	int listener;	// -1 without a shim
	bool finishing; // no ring waits any longer for psamp to meet its owner
	bool has_met_layer;
	int64_t zero_ns;
	uint64_t kernels_ended;
	struct doorbell doorbell;
	VEC(struct shim_link *) links;
};

void gpu_log_init(struct gpu_log *log, struct targets *targets);
// Call it before each burial of what has ended: it points to processes, and needs threads' names.
void gpu_log_drain(struct gpu_log *log);
// Takes the stacks of threads that wait for that. Returns whether any has asked.
bool gpu_log_serve(struct gpu_log *log);
// Writes the totals of calls so far.
void gpu_log_total(struct gpu_log *log);
// In a new journal, the keys of the stacks of launches mean nothing.
void gpu_log_forget_stacks(struct gpu_log *log);
// Writes the kernels and ranges that are still open.
void gpu_log_finish(struct gpu_log *log);
void gpu_log_fini(struct gpu_log *log);

// Says why its GPU work is not recorded, once it has ended or the recording has.
void gpu_note_unrecorded(const struct process *process);
