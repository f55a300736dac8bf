// Cuts a profile's rows to a stretch of time. The samples that the verdict or a finding rests on
// are never removed. They are kept with a length of 1 ns, so that they add no time.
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
