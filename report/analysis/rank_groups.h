// Which processes are the ranks, and which of those are in the same place.
#pragma once

#include "report/analysis/look.h"

struct rank {
	int64_t number;
	const struct process_row *process;
	struct sample_row sample; // of its main thread; its `thread` is 0 if the rank has ended
	bool was_killed;	  // so the sample is from just before that
};

struct rank_group {
	VEC(struct rank) ranks;	      // by number
	const struct frame_row *own;  // the program's own innermost frame, or NULL
	const struct frame_row *call; // the MPI or Python library function called there, or NULL
};

struct rank_groups {
	struct rank_group *at; // the smallest first
	size_t len, cap;
	size_t rank_count, alive_count;
};

void rank_groups_init(struct rank_groups *groups, const struct look *look);
void rank_groups_fini(struct rank_groups *groups);
