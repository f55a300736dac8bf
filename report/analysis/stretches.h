// Stretches of time that each have a weight, to ask what else went on during them. Of very many it
// keeps an even part, so that memory does not follow the recording's length.
#pragma once

#include "core/profile.h"

// All zeros is an empty one.
struct stretches {
	VEC(struct stretch_edge) edges;
	uint64_t offered;
	unsigned thinned; // one in 2 to this power is kept
};

void stretches_add(struct stretches *stretches, int64_t start_ns, int64_t end_ns, double weight);
// After the last is added, and before the first question.
void stretches_finish(struct stretches *stretches);
// The sum over all stretches of their weight times the time that they share with the sample.
int64_t stretches_overlap(const struct stretches *stretches, const struct sample_row *sample);
void stretches_fini(struct stretches *stretches);
