// Threads that only each other could set free: what knots.c finds, and causes.c explains.
#pragma once

#include <signal.h>

#include "diagnose/finding.h"

struct knot {
	struct thread_list threads;
	size_t by_class[CLASS_WAKE + 1];
	bool certain;
};

// Adds the finding that the knot is, unless it may be a process that is merely idle.
void explain_knot(const struct knot *knot, struct targets *targets, struct findings *findings);

static inline bool thread_catches(const struct thread *thread, int signal)
{
	return thread->stat.caught_signals >> (signal - 1) & 1;
}

// Not INT, which every Python and every shell catches.
static inline bool takes_orders_by_signal(const struct thread *thread)
{
	return thread_catches(thread, SIGHUP) || thread_catches(thread, SIGTERM) ||
	       thread_catches(thread, SIGUSR1) || thread_catches(thread, SIGUSR2) ||
	       thread_catches(thread, SIGALRM);
}

static inline bool catches_outside_signals(const struct thread *thread)
{
	return takes_orders_by_signal(thread) || thread_catches(thread, SIGINT) ||
	       thread_catches(thread, SIGCHLD);
}

static inline bool waits_share_object(const struct thread *a, const struct thread *b)
{
	if (a->wait.inode || b->wait.inode)
		return a->wait.inode == b->wait.inode;
	return a->process == b->process && a->wait.address == b->wait.address;
}
