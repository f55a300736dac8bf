// Keeps only some of a profile's samples, waits and GPU work. The diagnosis stays whole: of the
// threads that it speaks of, the looks behind it are always kept.
#pragma once

#include "core/error.h"
#include "core/profile.h"

// POSIX extended regular expressions; each may be NULL.
struct filter {
	const char *threads; // matches a thread's name
	const char *include,
		*exclude; // match a function or module anywhere in the stack, or a kernel
};

bool filter_check_pattern(const char *pattern, struct error *err);

// The patterns must have passed that check.
void profile_filter(struct profile *profile, const struct filter *filter);
