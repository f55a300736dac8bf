// Which of several keys has had the most time.
#pragma once

#include "core/profile.h"

// All zeros is one that has not begun.
struct contest {
	struct map times; // at least 1 for each key that has taken part
	int64_t most_ns;
};

// Returns whether that key has now had more time than any had before.
static inline bool contest_add(struct contest *contest, uint64_t key, int64_t time_ns)
{
	int64_t total_ns = sum_ns((int64_t)map_get(&contest->times, key, 0), time_ns);
	map_put(&contest->times, key, 0, (uint64_t)MAX(total_ns, 1));
	bool leads = total_ns > contest->most_ns;
	contest->most_ns = MAX(contest->most_ns, total_ns);
	return leads;
}

static inline void contest_fini(struct contest *contest)
{
	map_fini(&contest->times);
}
