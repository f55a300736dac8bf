#include "symbolize/names/types.h"

#include <dwarf.h>

struct crate_start {
	uint64_t offset;
	bool is_library;
};

const char *die_name(Dwarf_Die *die)
{
	return dwarf_diename(die) ?: "";
}

bool die_number(Dwarf_Die *die, unsigned attribute, uint64_t *number)
{
	Dwarf_Attribute found;
	return dwarf_formudata(dwarf_attr_integrate(die, attribute, &found), number) == 0;
}

bool die_follow(Dwarf_Die *die, unsigned attribute, Dwarf_Die *out)
{
	Dwarf_Attribute found;
	return dwarf_formref_die(dwarf_attr_integrate(die, attribute, &found), out);
}

bool die_is_rust(Dwarf_Die *die)
{
	Dwarf_Die unit;
	return dwarf_diecu(die, &unit, NULL, NULL) && dwarf_srclang(&unit) == DW_LANG_Rust;
}

bool type_of(Dwarf_Die *die, Dwarf_Die *type)
{
	if (!die_follow(die, DW_AT_type, type) || dwarf_peel_type(type, type) != 0)
		return false;
	return !dwarf_hasattr(type, DW_AT_signature) || die_follow(type, DW_AT_signature, type);
}

uint64_t type_size(Dwarf_Die *type)
{
	Dwarf_Word size;
	return dwarf_aggregate_size(type, &size) == 0 ? size : 0;
}

bool type_child(Dwarf_Die *type, int tag, const char *name, Dwarf_Die *child)
{
	for (int end = dwarf_child(type, child); !end; end = dwarf_siblingof(child, child))
		if (dwarf_tag(child) == tag && strcmp(die_name(child), name) == 0)
			return true;
	return false;
}

static bool is_library_crate(const char *name)
{
	static const char *const names[] = {
		"std",
		"core",
		"alloc",
		"hashbrown",
		"crossbeam_channel",
		"crossbeam_utils",
		"once_cell",
		"lazy_static",
		"parking_lot",
		"parking_lot_core",
		"lock_api",
		"tokio",
		"rayon_core",
	};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (strcmp(name, names[i]) == 0)
			return true;
	return false;
}

// An entry has no link to its parent, but all that are inside a namespace follow it.
bool crates_is_library(struct crates *crates, Dwarf_Die *die)
{
	Dwarf_Die unit, top;
	if (!dwarf_diecu(die, &unit, NULL, NULL))
		return false;
	uint64_t span = map_get(&crates->by_unit, (uintptr_t)unit.addr, 0);
	if (!span) {
		span = (uint64_t)(crates->starts.len + 1) << 32;
		for (int end = dwarf_child(&unit, &top); !end; end = dwarf_siblingof(&top, &top))
			vec_push(&crates->starts, { dwarf_dieoffset(&top),
						    dwarf_tag(&top) == DW_TAG_namespace &&
							    is_library_crate(die_name(&top)) });
		span |= crates->starts.len;
		map_put(&crates->by_unit, (uintptr_t)unit.addr, 0, span);
	}
	size_t first = (span >> 32) - 1, count = (uint32_t)span - first;
	size_t before = count ? sorted_count_up_to(crates->starts.at + first, count,
						   sizeof(struct crate_start), dwarf_dieoffset(die))
			      : 0;
	return before && crates->starts.at[first + before - 1].is_library;
}

void crates_fini(struct crates *crates)
{
	map_fini(&crates->by_unit);
	vec_fini(&crates->starts);
}
