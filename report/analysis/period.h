// One period of a long recording, whose times count from the start of the whole.
#pragma once

#include "core/profile.h"

struct spans {
	struct span *at;
	size_t len, cap;
};

// The parts of its span that it has. A merge of periods with some left out has more than one.
void profile_list_parts(const struct profile *profile, struct spans *parts);
int64_t profile_length_ns(const struct profile *profile);

// Makes its times count from its own start, or from that of the earliest GPU work or call in it.
void profile_start_with_period(struct profile *profile);

// Of a profile that holds only looks: keeps those up to that time, as rows that add no time or
// count to the periods with which it is merged.
void profile_keep_looks(struct profile *profile, int64_t until_ns);
