// A quick walk over the entries of one DWARF unit. dwarf_siblingof() and dwarf_tag() take about
// 1,000 instructions for an entry, and a search wants few of those that it passes. This asks libdw
// once about each kind of entry, and from then on steps over such entries by itself.
#pragma once

#include <elfutils/libdw.h>

#include "core/cursor.h"
#include "core/map.h"

struct entry {
	Dwarf_Die die;
	int tag;
	size_t depth; // 0 for a child of the unit's own entry
	bool has_code, has_location;
};

struct entry_walk {
	struct cursor unit; // from its header on
	Dwarf_CU *handle;
	uint8_t address_size, offset_size, reference_size;
	VEC(struct entry_shape) shapes; // by their code
	VEC(struct entry_step) steps;
	size_t depth;
	bool is_at_children;
	uint64_t sibling; // where the last entry says that its children end, or 0
};

void entry_walk_init(struct entry_walk *walk, Dwarf_Die *unit);
void entry_walk_fini(struct entry_walk *walk);

// The next entry in the file's order. False at the end of the unit, or where it is damaged.
bool entry_walk_next(struct entry_walk *walk, struct entry *out);

// Leaves out all that is inside the last entry.
void entry_walk_skip_children(struct entry_walk *walk);
