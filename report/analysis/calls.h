// Traced calls, over all processes.
#pragma once

#include "core/profile.h"

struct call_total {
	// Percentiles cannot be added up, so they are those of the process that has the most timed
	// calls.
	struct call_row row;
	int64_t processes, most_timed;
};

struct call_totals {
	struct call_total *at;
	size_t len, cap;
};

// One for each function of each module, the most own time first.
void call_totals_find(struct call_totals *totals, const struct profile *profile);
