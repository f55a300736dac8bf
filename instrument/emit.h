// From a plan to bytes: the region that is added, and the changes to the module's own code.
#pragma once

#include "instrument/plan.h"

// It lies within one page. A live region lists these, so that any psamp can take them back.
struct code_change {
	int32_t offset; // from the region's start
	uint8_t size;
	bool is_island;
	uint8_t before[5], after[5];
};

// A thread at that address, which may be overwritten, can go on at that offset in the region.
struct transfer {
	uint64_t vaddr;
	uint32_t offset;
};

struct patch {
	struct text region; // it starts with a struct stub_head, whose state the caller sets
	VEC(struct code_change) changes; // sorted
	VEC(struct transfer) transfers;	 // sorted
	uint32_t start; // if the plan is for rewriting: where a program is to start
};

// At least the size of its region.
size_t plan_region_bytes(const struct plan *plan, bool with_traps);

// `base` is the region's address as the module counts, which may be below 0. `state` is where its
// struct module_state will be, from there. Fails if something is out of reach from there.
bool plan_emit(const struct plan *plan, uint64_t base, int32_t state, bool with_traps,
	       struct patch *patch);
void patch_fini(struct patch *patch);

static inline struct stub_head *patch_head(const struct patch *patch)
{
	return (struct stub_head *)patch->region.at;
}

// Appends whole chunks of the module's names, as a struct names each. Returns how many.
uint32_t plan_emit_names(const struct plan *plan, const char *module_name, struct text *out);
