// Adds up time by the place that a person would look at: the innermost line of their own code, or
// else the innermost function that is no runtime's.
#pragma once

#include "report/analysis/ownership.h"

struct spot {
	int64_t time_ns;
	// Of its largest part.
	const struct frame_row *frame;
	const char *call; // NULL if there is none, or that part is less than half
	int64_t thread;
	bool is_own;
	int64_t part_ns;
};

// Start it with all zeros but the first two.
struct spots {
	const struct ownership *ownership;
	bool by_line; // else by function
	VEC(struct spot) all;
	int64_t total_ns;
	struct map numbers, parts, fallbacks;
};

// Its `frame` is NULL for a stack that has nothing but markers.
struct spot spot_of(struct spots *spots, int64_t stack);

void spots_add(struct spots *spots, int64_t stack, int64_t thread, int64_t time_ns);
// The longest first. Nothing may be added afterwards. Returns the first, or NULL.
const struct spot *spots_finish(struct spots *spots);
void spots_fini(struct spots *spots);
