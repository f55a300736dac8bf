// Finds the addresses within some pieces of code at which other code may come in. No jump of
// psamp's may cover one. Each search finds too many sooner than too few.
#pragma once

#include "core/map.h"
#include "instrument/ops.h"

struct guarded {
	uint64_t start, end; // with the padding after it
	bool has_computed_jump;
};

struct entrances {
	VEC(struct guarded) pieces; // sorted and apart
	struct addresses found;
};

void entrances_fini(struct entrances *entrances);

// The targets of a piece's tables of jumps. Returns whether it has any.
bool entrances_add_tables(struct entrances *entrances, const struct image *image, struct ops *ops);

// Once `pieces` is complete: what jumps and calls from anywhere in the module lead to, and what its
// symbols and its data point at.
void entrances_search(struct entrances *entrances, struct module *module);

// What the jumps of four bytes in some other code lead to. `vaddr` is as the module would count it.
void entrances_search_code(struct entrances *entrances, struct cursor code, uint64_t vaddr);

// Visits each place in the module's code that looks like a call of one of these addresses.
void find_calls(const struct image *image, const struct map *targets,
		void (*visit)(uint64_t vaddr, void *context), void *context);
