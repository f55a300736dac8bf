// A lull is a row of looks at which the judge would be told the same, and find nothing again. It
// lasts while every sleeper sleeps on, every other thread only works, no lock changes hands and no
// search for holders is due. Those looks need no snapshot, so idle threads cost them nothing.
#pragma once

#include "sampler/system.h"

// All zeros is none.
struct lull {
	int64_t until_ns;
	bool is_moving;
	struct thread_list lively; // whose part in a snapshot can change without `has_news`
	uint64_t digest;	   // of that, and of the processes
};

// After a look that raised no finding, doubt or question. It does not begin if the snapshot has
// anything whose changes a lull would not notice.
void lull_begin(struct lull *lull, struct targets *targets, const struct snapshot *snapshot);

// Whether it still holds at a look of which that much is known.
bool lull_holds(const struct lull *lull, struct targets *targets, struct search *search,
		const struct snapshot *known);

void lull_end(struct lull *lull);
