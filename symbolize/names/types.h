// Questions about DWARF's types, and whose they are.
#pragma once

#include <elfutils/libdw.h>

#include "core/map.h"

// Its name, or "".
const char *die_name(Dwarf_Die *die);
bool die_number(Dwarf_Die *die, unsigned attribute, uint64_t *number);
bool die_follow(Dwarf_Die *die, unsigned attribute, Dwarf_Die *out);
bool die_is_rust(Dwarf_Die *die);

// The type of a variable, a member, an element or a pointer's target, without typedefs and
// qualifiers.
bool type_of(Dwarf_Die *die, Dwarf_Die *type);

// 0 if it is not known.
uint64_t type_size(Dwarf_Die *type);

// The child with that tag and name.
bool type_child(Dwarf_Die *type, int tag, const char *name, Dwarf_Die *child);

// "__data" and "_M_mutex": C and C++ keep these for their libraries.
static inline bool name_is_reserved(const char *name)
{
	return name[0] == '_' && (name[1] == '_' || (name[1] >= 'A' && name[1] <= 'Z'));
}

// Where each crate's entries lie in the units that have been asked about. All zeros is empty.
struct crates {
	struct map by_unit; // the first index + 1, and the end, in halves
	VEC(struct crate_start) starts;
};

// Whether a Rust type or function belongs to the standard library, or to a crate that stands in for
// a part of it.
bool crates_is_library(struct crates *crates, Dwarf_Die *die);
void crates_fini(struct crates *crates);
