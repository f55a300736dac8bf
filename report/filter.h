// Keeps only some of a profile's samples and waits. What a finding involves is always kept.
#pragma once

#include "core/error.h"
#include "core/profile.h"

// POSIX extended regular expressions; each may be NULL.
struct filter {
	const char *threads;	       // matches a thread's name
	const char *include, *exclude; // match a function or module anywhere in the stack
};

bool filter_check_pattern(const char *pattern, struct error *err);

// The patterns must have passed that check.
void profile_filter(struct profile *profile, const struct filter *filter);
// Keeps what happened between two times, and the looks behind the verdict and the findings.
void profile_keep_window(struct profile *profile, int64_t from_ns, int64_t to_ns);
