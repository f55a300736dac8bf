// What the rules have in common. A rule reads a snapshot and adds findings; judge.c lists them.
#pragma once

#include <signal.h>

#include "diagnose/finding.h"
#include "diagnose/thresholds.h"

// A request for a thread's `check`.
struct question {
	int tid;
	int64_t since_ns; // it has to have been asleep after this
};

struct questions {
	struct question *at;
	size_t len, cap;
};

struct inquiry {
	const struct snapshot *snapshot;
	struct findings *findings;
	struct questions *questions;
};

// Whether the thread has been checked. If not, that is asked for.
static inline bool inquire(const struct inquiry *inquiry, const struct snapshot_thread *thread,
			   int64_t since_ns)
{
	if (!thread->check.is_done)
		vec_push(inquiry->questions, { thread->tid, since_ns });
	return thread->check.is_done;
}

static inline bool is_stuck_waiting(const struct snapshot_thread *thread)
{
	enum wait_class class = wait_class(&thread->wait);
	return !thread->is_stale && thread->wait.timeout_ns >= LONG_TIMEOUT_NS &&
	       (class == CLASS_LOCK || class == CLASS_DATA || class == CLASS_EXIT ||
		class == CLASS_WAKE);
}

static inline bool catches(const struct snapshot_thread *thread, int signal)
{
	return thread->process->caught_signals >> (signal - 1) & 1;
}

// Not INT, which every Python and every shell catches.
static inline bool takes_orders_by_signal(const struct snapshot_thread *thread)
{
	return catches(thread, SIGHUP) || catches(thread, SIGTERM) || catches(thread, SIGUSR1) ||
	       catches(thread, SIGUSR2) || catches(thread, SIGALRM);
}

static inline bool catches_outside_signals(const struct snapshot_thread *thread)
{
	return takes_orders_by_signal(thread) || catches(thread, SIGINT) ||
	       catches(thread, SIGCHLD);
}

// `flock -w` and many others time a call out with a signal. Locks in memory go back to waiting.
static inline bool may_time_out(const struct snapshot_thread *thread)
{
	return thread->wait.timeout_ns != FOREVER ||
	       (!thread->wait.in_memory && (catches(thread, SIGALRM) || thread->check.has_timer));
}

static inline bool waits_share_object(const struct snapshot_thread *a,
				      const struct snapshot_thread *b)
{
	if (a->wait.inode || b->wait.inode)
		return a->wait.inode == b->wait.inode;
	return a->process == b->process && a->wait.address == b->wait.address;
}
