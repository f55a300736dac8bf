// The waits that held work up, with who was waited for and what they were doing meanwhile.
#pragma once

#include "report/analysis/resting.h"
#include "report/analysis/spots.h"

// Some threads, by the one that matters most.
struct party {
	int64_t thread;
	size_t threads, processes;
};

// All waits for one lock, or all of one cost in one line.
struct holdup {
	enum cost cost;
	int64_t time_ns;
	int64_t longest_ns;		 // no single wait was longer; 0 if that is not known
	int64_t watched_ns;		 // of its waiters, in all
	const struct object_row *object; // the one that took longest, or NULL
	const char *syscall;		 // likewise
	const char *peer;		 // of a socket among them, or NULL
	struct party waiters, others;
	struct spot place;
	bool knows_others;     // else they merely were active at the time
	bool is_for_tasks;     // the others are the suspended tasks of the waiter's process
	struct spot meanwhile; // where they were most; its frame may be NULL
	int64_t meanwhile_ns;  // all their time, to hold that against
};

struct holdups {
	struct holdup *at;
	size_t len, cap;
};

// The longest few, longest first.
void holdups_find(struct holdups *out, const struct resting_places *places,
		  const struct ownership *ownership);
