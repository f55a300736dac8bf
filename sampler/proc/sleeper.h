// Blocked threads where /proc tells neither their call nor whether they have run, as under gVisor.
//
// Only a stop shows where such a thread is, and psamp must decide on it without knowing the call.
// A short run between two sleeps may leave no trace either, so each sighting goes stale, and is
// then checked by another stop. docs/sandboxes.md says what that costs the target.
#pragma once

#include "sampler/proc/procfs.h"

struct backtrace;
struct capture;
struct run_count;
struct targets;
struct thread;

struct thread_sleeper {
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

// Whether this kernel calls for all this.
static inline bool sleepers_are_opaque(void)
{
	return !procfs_features()->syscall && !procfs_features()->wait_channel &&
	       !procfs_shows_wake_ups();
}

// Makes up a count of runs, which grows with every sign of life. False if the thread is gone.
bool sleeper_read_count(struct thread *thread, struct run_count *count);

enum sleeper_choice {
	SLEEPER_STOP,
	SLEEPER_KEEP,	// its last sighting
	SLEEPER_UNSEEN, // give its time to a marker
};
enum sleeper_choice sleeper_choose(struct thread *thread);

// For each capture, once it is unwound. True if it only bears out the thread's last sighting.
bool sleeper_is_as_before(const struct capture *capture, const struct backtrace *backtrace);

// Whether an opaque sleeper has shown no sign of life since its sighting. It may well be on its way
// to or from a stop that checks that.
bool sleeper_is_unstirred(const struct thread *thread);

// Whether the thread is known to have been in its wait after `time_ns`. If not, it is checked soon.
bool sleeper_confirmed_after(struct thread *thread, int64_t time_ns);

// Before a thorough look: has every sighting checked that is not fresh.
void sleepers_expire(struct targets *targets);

void sleeper_close_files(struct thread *thread);
