// What the tree has done between two looks, as plain data. diagnose/progress.h judges it.
#pragma once

#include "core/wait.h"

// What one thread has done since it was last counted.
struct traffic {
	const struct wait_kind *waits_on; // now; NULL if nothing
	bool wait_is_unknown;
	int64_t read_bytes, written_bytes;
	uint64_t wake_ups;
	bool stays_on_uncounted_channel; // whose bytes Linux does not count
	bool is_unreadable;
	uint64_t early_wake_ups;  // those that neither its own timers nor the load account for
	bool is_fed_from_outside; // its poll is on another process's channel, and has ended early
	int64_t disk_ns;	  // in waits for a disk that have ended
	int64_t denied_ns;	  // for which it had work and no CPU, if that was most of the time
};

// What the whole tree has done. The totals count from any time before the first look.
struct tally {
	int64_t time_ns;
	int64_t cpu_ns, spin_cpu_ns; // the second is the part that was used in wait loops
	uint64_t steps; // GPU kernels that have ended, and calls of ranks that have returned
	bool has_unread_process, has_gaps; // as in a snapshot
	int64_t own_cpu_ns;		   // that psamp has used to look
	// At the last look, the command's main thread was in or behind a hang that is proved.
	bool is_deadlocked;

	// Counted only when the judge asks for it, and since the last count.
	bool has_traffic;
	bool may_miss_traffic;	 // until a later count
	bool has_hidden_traffic; // there may be some that no count will ever show
	int64_t tcp_bytes;
	int64_t departed_bytes; // read and written by children and threads that have ended
	int64_t flushed_bytes;	// of pages that were dirtied again after a flush, or through a
				// mapping
	int64_t touched_bytes;	// of memory and mapped files, beyond the most that was resident
	bool has_messages;	// between ranks, through shared memory
	bool has_new_place;	// a thread waits where none has waited before
	bool has_output, output_is_progress;
	VEC(struct traffic) threads;
};
