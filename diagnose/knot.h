// A set of threads that only each other could set free.
#pragma once

#include "diagnose/rule.h"

struct party_list {
	const struct snapshot_thread **at;
	size_t len, cap;
};

struct knot {
	const struct snapshot *snapshot;
	struct party_list threads; // by id
	size_t by_class[CLASS_COUNT];
	enum certainty certainty; // of its holders
	bool is_open_ended;	  // a wait in it has no holder, so it has all of that process

	// Those who could end one of its waits, and were left out.
	struct party_list idlers;     // workers that have nothing to do
	struct party_list bystanders; // they only sleep, or wait for the outside
};

// A worker's wait for work is like any idle thread's, whatever brings the work.
static inline enum wait_class class_in_knot(const struct snapshot_thread *thread)
{
	return thread->wait.role == ROLE_WORKER || thread->wait.role == ROLE_HOUSEKEEPING ||
			       thread->wait.runs_tasks
		       ? CLASS_WAKE
		       : wait_class(&thread->wait);
}

static inline const struct snapshot_thread *knot_find_kind(const struct knot *knot,
							   const struct wait_kind *kind)
{
	vec_each(thread, &knot->threads)
		if ((*thread)->wait.kind == kind)
			return *thread;
	return NULL;
}

static inline const struct snapshot_thread *knot_find_class(const struct knot *knot,
							    enum wait_class class)
{
	vec_each(thread, &knot->threads)
		if (class_in_knot(*thread) == class)
			return *thread;
	return NULL;
}

// The thread that a holder stands for: that of a whole process is its main one. It may be NULL.
static inline const struct snapshot_thread *holder_in(const struct snapshot *snapshot,
						      const struct holder *holder)
{
	return snapshot_thread(snapshot, holder->tid ?: holder->pid);
}

static inline bool knot_has(const struct knot *knot, const struct snapshot_thread *thread)
{
	size_t low = 0, high = thread ? knot->threads.len : 0;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (knot->threads.at[middle] == thread)
			return true;
		if (knot->threads.at[middle]->tid < thread->tid)
			low = middle + 1;
		else
			high = middle;
	}
	return false;
}
