// A fallible function returns false and fills the caller's error. Only cli/ prints one.
#pragma once

#include "core/base.h"

struct error {
	int errnum;	 // errno of the cause, or 0
	char text[1024]; // what failed, on what, and what to try
};

void error_set(struct error *err, int errnum, const char *fmt, ...) PRINTF(3, 4);

// Adds "; ADVICE" to an error that is already set.
void error_advise(struct error *err, const char *fmt, ...) PRINTF(2, 3);

// Fills *err, with errnum's meaning appended unless it is 0, and is false: return fail(...).
#define fail(...) (error_set(__VA_ARGS__), false)
