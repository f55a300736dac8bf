// The way from a variable to an object, through members, elements and pointers, as its user would
// write it: `shards[3].lock`, `cache->table_lock`. A library's own members are left out.
#pragma once

#include "symbolize/names/layouts.h"
#include "symbolize/names/sought.h"

// A value is at an address, or else it is one word that is nowhere, as in a register.
struct value {
	Dwarf_Die type;
	uint64_t address, word;
};

struct path_search {
	const struct sought_object *sought;
	// These two are of the file that the variables are in.
	struct crates *crates;
	struct layouts *layouts;
	int max_pointers; // to follow on one path
	int steps_left;
	struct text best;
	int best_cost;
};

// Keeps the best path from this variable, if it has any and that beats those before.
void path_search_from(struct path_search *search, const char *name, const struct value *value);

// Whether the best so far is more than a pointer's name, and follows no more than so many.
bool path_search_has_good(const struct path_search *search, int pointers);
