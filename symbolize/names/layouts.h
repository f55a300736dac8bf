// The sizes and members of types. A search meets the same few types thousands of times, so libdw is
// asked about each only once.
#pragma once

#include "symbolize/names/types.h"

// A child of a struct's entry, which need not be a member.
struct field {
	Dwarf_Die die;
	int tag;
	// The rest is known only for a member or a base that has an offset and a type.
	bool is_placed;
	const char *name; // "" for a base
	uint64_t offset;
	Dwarf_Die type;
};

struct layout {
	int tag;
	uint64_t size; // 0 if it is not known
	bool is_rust;
	bool has_fields;
	VEC(struct field) fields;
};

// Of one module. All zeros is empty.
struct layouts {
	struct map by_entry;
};

// It lives as long as `layouts`. Its fields are not there until layout_list_fields().
struct layout *layout_of(struct layouts *layouts, Dwarf_Die *type);
void layout_list_fields(struct layout *layout, Dwarf_Die *type);
void layouts_fini(struct layouts *layouts);
