// What the rules have in common. A rule reads a snapshot and adds findings; judge.c lists them.
#pragma once

#include <signal.h>

#include "diagnose/finding.h"
#include "diagnose/thresholds.h"

#define FORK_ADVICE                                                                                \
	"fork before any thread is started, or spawn a new program instead, or make the lock anew in the child"

#define HANDLER_ADVICE                                                                             \
	"only set a flag or write to a pipe in the handler, and do the work outside it"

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

// The thread's check, which for a task is its runner's, unless it roams. If it is not done, it is
// asked for.
static inline const struct thread_check *
inquire(const struct inquiry *inquiry, const struct snapshot_thread *thread, int64_t since_ns)
{
	thread = thread->runner && !thread->roams_as
			 ? snapshot_thread(inquiry->snapshot, thread->runner)
			 : thread;
	if (!thread->check.is_done)
		vec_push(inquiry->questions, { thread->tid, since_ns });
	return &thread->check;
}

// Healthy programs pass through such states all the time, so they are told only to someone who asks
// why nothing moves.
static inline bool wants_possible(const struct snapshot *snapshot)
{
	return snapshot->patience != PATIENCE_RECORDING && !snapshot->is_moving;
}

static inline bool is_main(const struct snapshot_thread *thread)
{
	return thread->tid == thread->process->pid;
}

static inline bool waits_for_someone(const struct snapshot_thread *thread)
{
	enum wait_class class = wait_class(&thread->wait);
	return class == CLASS_LOCK || class == CLASS_DATA || class == CLASS_EXIT ||
	       class == CLASS_WAKE;
}

// A wait to be woken that has a timeout, however long, is most often just a way to sleep.
static inline bool may_only_sleep(const struct snapshot_thread *thread)
{
	const struct wait *wait = &thread->wait;
	return wait_class(wait) == CLASS_WAKE && wait->timeout_ns != FOREVER && !wait->cause &&
	       !wait->cause_if_idle && !wait->kind->is_never_idle;
}

// Only someone else can end its wait.
static inline bool is_stuck_waiting(const struct snapshot_thread *thread)
{
	return !thread->is_stale && thread->wait.timeout_ns >= LONG_TIMEOUT_NS &&
	       !thread->wait.is_polled && waits_for_someone(thread) && !may_only_sleep(thread);
}

// It is stuck, unless it gives up. A task has its loop's timeout, and none of its own.
static inline bool keeps_waiting(const struct snapshot_thread *thread)
{
	const struct wait *wait = &thread->wait;
	if (wait->is_polled || is_stuck_waiting(thread))
		return true;
	return waits_for_someone(thread) && wait->role == ROLE_UNKNOWN && wait->timeout_ns &&
	       (thread->runner || wait->runs_tasks || !may_only_sleep(thread)) &&
	       (!thread->is_stale || thread->rounds);
}

static inline bool catches(const struct snapshot_thread *thread, int signal)
{
	return thread->process->caught_signals >> (signal - 1) & 1;
}

// Not INT, which every Python and every shell catches, nor the two real-time signals of the C
// library's.
static inline bool takes_orders_by_signal(const struct snapshot_thread *thread)
{
	enum {
		FIRST_FREE_REAL_TIME = 34
	};
	return thread->process->caught_signals >> (FIRST_FREE_REAL_TIME - 1) ||
	       catches(thread, SIGHUP) || catches(thread, SIGTERM) || catches(thread, SIGUSR1) ||
	       catches(thread, SIGUSR2) || catches(thread, SIGALRM);
}

static inline bool catches_outside_signals(const struct snapshot_thread *thread)
{
	return takes_orders_by_signal(thread) || catches(thread, SIGINT) ||
	       catches(thread, SIGCHLD);
}

// A handler may post a semaphore or unpark a thread, but INT is seldom used for more. Go catches
// every signal, and hands it on through a channel.
static inline bool may_be_woken_by_handler(const struct snapshot_thread *thread)
{
	if (thread->roams_as)
		return false;
	return thread->wait.kind->waker == WAKER_THREAD_OR_HANDLER
		       ? catches_outside_signals(thread)
		       : takes_orders_by_signal(thread) || catches(thread, SIGCHLD);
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
