// Keeps a profile's stacks within a number of rows, however many distinct ones its journal has. The
// common stacks stay whole. A rare one keeps its outer frames as far as they are common, and its
// innermost ones, with a marker in place of the rest.
#pragma once

#include "core/map.h"

// A stack as the journal's sites, outermost first. In a shortened one, 0 stands for the marker.
struct site_path {
	uint32_t *at;
	size_t len, cap;
};

struct site_traits {
	uint32_t rows; // its function and those inlined there
	bool is_interpreted;
};

struct common_node {
	uint32_t parent, site;
	uint64_t weight; // with its callees'
};

// Start it with the first two.
struct shortening {
	const struct site_traits *sites; // by key, from 0
	size_t most_rows;
	VEC(struct common_node) nodes; // from 1
	struct map children;	       // (parent, site): the node
	size_t rows;		       // that they make
	uint64_t total, floor;	       // no node that was dropped weighed more than the second
	size_t severity;
};

// Such a stack stays whole, unless very many have this weight.
#define WEIGHT_OF_EVIDENCE ((uint64_t)1 << 56)

// First, each use of a stack is weighed.
void shortening_weigh(struct shortening *shortening, const struct site_path *path, uint64_t weight);
void shortening_settle(struct shortening *shortening);

// Then stacks can be shortened. Returns whether this one was.
bool shortening_apply(const struct shortening *shortening, struct site_path *path);

// If they are still too many: keeps less of each. False if there is no less to keep.
bool shortening_tighten(struct shortening *shortening);
void shortening_fini(struct shortening *shortening);
