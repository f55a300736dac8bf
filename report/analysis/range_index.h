// Which ROCTX ranges a thread was inside at a given time.
#pragma once

#include "core/profile.h"

struct indexed_range {
	int64_t thread, start_ns, end_ns;
	const char *name;
	const struct indexed_range *outer; // one that was open at its start
};

struct range_index {
	struct indexed_range *at;
	size_t len, cap;
};

void range_index_init(struct range_index *index, const struct profile *profile);
// The innermost such range, or NULL; then each around it.
const struct indexed_range *range_index_find(const struct range_index *index, int64_t thread,
					     int64_t time_ns);
const struct indexed_range *range_around(const struct indexed_range *range, int64_t time_ns);
