// The ranks of a parallel job, grouped by where they are at a look.
#pragma once

#include "report/analysis/look.h"

// If the job makes no progress and its ranks are not all in one place, adds an odd-rank finding to
// the last look. Returns whether it did.
bool profile_find_odd_ranks(struct profile *profile);
// A row for each group, the odd ones first. Nothing unless there are several ranks.
void write_ranks(struct text *out, const struct look *look);
