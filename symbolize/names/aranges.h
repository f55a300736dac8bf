// .debug_aranges, which says what unit has the code at an address without a visit to each unit.
// clang writes none, so it may leave out any unit. dwarf_getaranges() visits every unit all the
// same.
#pragma once

#include "core/cursor.h"

struct arange {
	uint64_t start, end;
	uint64_t unit_offset; // of its header in .debug_info
};

struct aranges {
	struct arange *at;
	size_t len, cap;
};

// Adds the ranges in the section's order, as far as it can be read.
void aranges_read(struct cursor section, struct aranges *out);
