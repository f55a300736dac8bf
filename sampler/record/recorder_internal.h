// What the recorder's files share. The keys of processes and threads in here are lasting ones.
#pragma once

#include "sampler/record/counter_log.h"
#include "sampler/record/period_keys.h"
#include "sampler/record/recorder.h"

// Equal sightings of one thread that the journal does not have yet.
struct series_of_repeats {
	struct repeats_record record;
	int64_t first_ns, pace_ticks;
};

struct thread_track {
	struct thread_row row;
	struct thread_row earlier; // its totals in earlier periods
	char *name;
	struct moment recorded;	     // the start of its last sighting or gap
	struct sighting_record last; // which has no state in a gap
	struct series_of_repeats repeats;
	// The last sighting may be repeated by one with this kind of wait, which may be NULL.
	bool may_repeat, is_among_repeaters;
	const struct wait_kind *wait_kind;
	uint64_t wait_hash;    // of the one row that the journal has for that wait, or 0
	int64_t wait_start_ns; // UNKNOWN until this sighting's wait is recorded
	uint64_t holders_hash;
	enum wait_role role;
	struct object_row object; // of that wait, without its name
	int64_t finding;
};

struct recorder {
	struct journal *journal;
	struct targets *targets;
	int64_t zero_ns, boottime_at_zero_ns;
	struct moment period_start;
	struct period_keys keys;
	struct site_log *sites;
	struct counter_log counters;
	struct map processes;	    // id: its row
	struct map threads;	    // id: its track
	struct addresses repeaters; // the ids of those that may have repeats to write
	int64_t first_thread;	    // of the period
	// A shim or a probe may tell of a thread before a tick meets it, or after it has gone. By
	// the process's key and the thread's own id: its key, and whether it is yet to be met.
	struct map recent_threads;
	struct map objects;
	struct strings words;
	struct map gpu_keys;	  // node: its key
	VEC(struct gpu_row) gpus; // by that, from 1
	int64_t last_key[TABLE_COUNT];
};

static inline int64_t recorder_time(const struct recorder *recorder, struct moment moment)
{
	return MAX(moment.ns - recorder->zero_ns, 0);
}

struct thread_track *recorder_track(struct recorder *recorder, struct thread *thread);
// With the kernel's frames.
int64_t recorder_stack_of(struct recorder *recorder, const struct thread *thread);

void recorder_write_repeats(struct recorder *recorder, struct thread_track *track);
// Without `all`, those that hold no CPU time may wait a while longer.
void recorder_flush_repeats(struct recorder *recorder, struct moment now, bool all);
