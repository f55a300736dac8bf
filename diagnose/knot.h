// A set of threads that only each other could set free.
#pragma once

#include "diagnose/rule.h"

struct knot {
	const struct snapshot *snapshot;
	VEC(const struct snapshot_thread *) threads; // by id
	size_t by_class[CLASS_COUNT];
	bool certain; // every holder is proved
};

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
		if (wait_class(&(*thread)->wait) == class)
			return *thread;
	return NULL;
}
