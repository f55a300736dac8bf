// The table of traced calls.
#pragma once

#include "core/profile.h"

// A journal has a process's totals several times over, so that one which is cut short has some.
// This keeps the last of each function, and puts the longest first.
void profile_settle_calls(struct profile *profile);

// By total time and then by count, downward.
int compare_calls(const void *first, const void *second);
