// Whether the tree is getting anywhere: CPU time outside wait loops above 1 % of a core, a GPU
// kernel that finishes, or a sustained transfer of data. Periodic wake-ups and log lines are
// neither.
#pragma once

#include "core/map.h"
#include "symbolize/unwind/unwind.h"

struct targets;

struct thread_progress {
	bool spinning;
	int64_t spin_start_ns;
	int64_t counted_cpu_ns; // judged so far as waiting or as work
	uint64_t states[16];	// hashes of its registers in a tight loop
	size_t state_count;
	uint16_t recent_waits;	     // a bit for each sample: it was in a wait function
	struct frame gpu_loop;	     // the ROCm runtime's wait loop
	struct frame loop_frame;     // the caller of that function
	uint64_t stacks;	     // sightings that found it running, and had one
	struct frame last_frames[2]; // the innermost of the latest such stack
	int64_t counted_before_ns;   // counted_cpu_ns before its first stacks in that function

	int64_t read_bytes, written_bytes; // 0 until first read
	uint64_t runs;
	uint64_t channel; // what it last waited on, if its wake-ups stand for data
};

struct process_progress {
	bool ran; // since the last look
	bool frozen, told_of_unix_socket;
	int64_t children_cpu_ns;
	struct map socket_bytes;
};

struct progress_point {
	int64_t time_ns;
	double credit_ns; // in all, so far
};

// Work is counted as credit: the length of time for which it would be just enough.
struct progress {
	VEC(struct progress_point) points; // of the last second or so
	int64_t work_cpu_ns, spin_cpu_ns, next_transfer_check_ns;
	uint64_t gpu_steps;
	int64_t network_bytes; // 0 until first read
	bool has_unread; // set by the owner: a process of the tree is there, but could not be read
	bool may_miss_transfers;
	bool ran_short; // of descriptors, since the last update but one
	uint64_t shortages;
	bool moving;
	int64_t moving_since_ns;
	struct progress_point last; // the latest time up to which there was progress
};

// cpu_ns is all that the tree has used, ever.
void progress_update(struct progress *progress, struct targets *targets, int64_t cpu_ns);

// Whether psamp has seen all of the tree make no progress for that long.
bool progress_has_stalled(const struct progress *progress, int64_t span_ns);

// Whether short bursts of work would now be missed at four looks a second.
bool progress_needs_close_watch(const struct progress *progress);

void progress_fini(struct progress *progress);
