// What the tree has done between two looks, as plain data. diagnose/progress.h judges it.
#pragma once

#include "core/wait.h"

// What one thread has moved since it was last counted.
struct traffic {
	const struct wait_kind *waits_on; // now; NULL if nothing
	bool wait_is_unknown;
	int64_t read_bytes, written_bytes;
	uint64_t wake_ups;
	bool stays_on_uncounted_channel; // whose bytes Linux does not count
	bool is_unreadable;
};

// What the whole tree has done. The totals count from any time before the first look.
struct tally {
	int64_t time_ns;
	int64_t cpu_ns, spin_cpu_ns; // the second is the part that was used in wait loops
	uint64_t gpu_steps;
	bool has_unread_process, has_gaps; // as in a snapshot

	// Counted only when the judge asks for it.
	bool has_traffic;
	bool may_miss_traffic;
	int64_t tcp_bytes; // over connections that last, since the last count
	VEC(struct traffic) threads;
};
