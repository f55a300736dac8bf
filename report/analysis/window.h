// Cuts a profile's rows to a stretch of time. The looks behind the verdict and the findings stay
// all the same, as rows of one nanosecond.
#pragma once

#include "core/profile.h"
#include "core/vec.h"

struct window {
	const struct profile *profile;
	int64_t from_ns, to_ns; // both -1 to keep only the looks
	VEC(uint64_t) looks_ns; // in order
};

void window_init(struct window *window, const struct profile *profile, int64_t from_ns,
		 int64_t to_ns);
void window_fini(struct window *window);

// Appends to `kept` what stays of a row of a streamed table.
void window_cut(const struct window *window, enum table_id id, const void *row, struct table *kept);

// Keeps what happened between two times.
void profile_keep_window(struct profile *profile, int64_t from_ns, int64_t to_ns);
