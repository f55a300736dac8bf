// Keeps only some of a profile's samples, waits and GPU work. The diagnosis stays whole: of the
// threads that it speaks of, the looks behind it are always kept.
#pragma once

#include "core/error.h"
#include "core/profile.h"

// POSIX extended regular expressions; each may be NULL.
struct filter {
	const char *threads; // matches a thread's name
	// These match a function, file or module anywhere in the stack, or a kernel.
	const char *include, *exclude;
	const char *process; // is a pid, or matches a command line or title
	const char *ranks;   // not a pattern, but a list as in core/number_list.h
};

bool filter_check_pattern(const char *pattern, struct error *err);

// The patterns must have passed that check. False if there was something, and nothing is left.
bool profile_filter(struct profile *profile, const struct filter *filter);
