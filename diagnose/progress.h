// Whether the tree is getting anywhere. docs/progress.md lists what counts, and what does not.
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
	uint64_t steps;
	bool is_blind, may_miss_traffic, has_hidden_traffic;
	bool moving;
	int64_t moving_since_ns;
	struct progress_point last; // the latest time up to which there was progress
	int64_t own_cpu_ns;
	// Of the time since then, and of that since the command was first deadlocked, only what
	// psamp has watched.
	int64_t idle_ns, deadlocked_ns;
	int64_t in_view_ns; // and of that since traffic was last hidden
	int64_t output_ns;  // when the command was last seen to print
};

// Whether the tally should have its traffic counted before it is added.
bool progress_wants_traffic(const struct progress *progress, const struct tally *tally);
void progress_add(struct progress *progress, const struct tally *tally);

enum stall {
	STALL_NONE,
	STALL_IDLE,	  // psamp has seen all of the tree make no progress
	STALL_PRINTING,	  // the same, but the command has gone on printing
	STALL_DEADLOCKED, // whatever the rest of the tree does
};

// What has lasted that long, as of the last tally.
enum stall progress_stall(const struct progress *progress, int64_t span_ns);

void progress_fini(struct progress *progress);
