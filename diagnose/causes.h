// Says what a knot means: a set of threads that only each other could set free.
#pragma once

#include "diagnose/rule.h"

struct knot {
	const struct snapshot *snapshot;
	VEC(const struct snapshot_thread *) threads; // by id
	size_t by_class[CLASS_COUNT];
	bool certain; // every holder is proved
};

// Adds the finding that the knot is, unless it may be a process that is merely idle. Of a thread
// that has not been checked, it assumes what would make a finding.
void explain_knot(const struct knot *knot, struct findings *findings);
