// Which waiting goroutines can never be woken, because nothing that can still run has a pointer to
// what they wait on. It marks the heap as a collector would, taking every word for a pointer, so it
// errs on the side of hope.
#pragma once

#include "symbolize/runtimes/go/goroutines.h"

enum go_reach {
	REACH_UNKNOWN,
	REACH_LIVE,   // a timer, or a goroutine that can go on, has it
	REACH_GLOBAL, // only global variables lead to it
	REACH_NONE,
};

// Fills in one for each goroutine. They stay unknown if the heap is too large for a look, or if a
// goroutine runs, whose registers may hold anything.
void go_find_reach(struct go *go, const struct goroutines *all, enum go_reach *out);
