// Blocked threads where /proc tells neither their call nor whether they have run, as under gVisor.
//
// Only a stop shows where such a thread is. A short run between two sleeps may leave no trace
// either, so each sighting goes stale, and is then checked by another stop. observe/opaque.h
// decides on those.
#pragma once

#include "sampler/proc/procfs.h"
#include "sampler/proc/standing.h"

// A sighting that is no older than this is not checked again.
#define SLEEPER_FRESH_NS (100 * MILLISECOND)

struct sleeper {
	struct proc_file stat_file, io_file;
	char state; // as last read, like these
	int64_t read_bytes, written_bytes;
	int64_t stirred_ns; // when it last showed a sign of having run that no stop explains
	int64_t stopped_ns; // the last stop that found it asleep
	int64_t stale_ns;
	bool timeout_starts_over; // in the call in which that stop found it
	bool is_wanted;		  // by a thorough look
	bool is_unseen;		  // a marker stands for its stack
};

struct sleeper *sleeper_of(const struct thread *thread);

// Whether this kernel calls for all this.
static inline bool sleepers_are_opaque(void)
{
	return !procfs_features()->syscall && !procfs_features()->wait_channel &&
	       !procfs_shows_wake_ups();
}

// Makes up a count of runs, which grows with every sign of life. False if the thread is gone.
bool sleeper_read_count(struct thread *thread, struct run_count *count);

// Whether an opaque sleeper has shown no sign of life since its sighting. It may well be on its way
// to or from a stop that checks that.
bool sleeper_is_unstirred(const struct thread *thread);

// When the thread was last known to be in its wait. Unless that is after `time_ns`, it is checked
// soon.
int64_t sleeper_confirm_after(struct thread *thread, int64_t time_ns);

// Before a thorough look: has every sighting checked that is not fresh.
void sleepers_expire(struct targets *targets);

void sleeper_close_files(struct thread *thread);
