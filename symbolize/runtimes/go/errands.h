// The calls of Go's standard library that wait on a channel of their own. Such a channel says
// nothing to the user, and what the call is for does.
#pragma once

#include "core/wait.h"

struct go_errand {
	const char *function;
	const char *object; // "the answer to an HTTP request"
	// What it means if no goroutine could end the wait. If this is NULL, it is the outside's to
	// end.
	const struct cause *cause;
	const char *package; // a goroutine that is in one of its calls may end the wait
};

// NULL if that is no such function.
const struct go_errand *go_errand_of(const char *function);
