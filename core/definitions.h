// What a journal says things are: its sites and stacks, and the profile's keyed rows. Where damage
// has taken a definition, a stand-in keeps its number, so that the records after it stay usable.
#pragma once

#include "core/journal.h"

// The name of a stand-in, and the marker for frames that are lost.
#define LOST_NAME "[lost in the journal]"

struct site {
	int64_t module, address;
	VEC(struct frame_row) frames; // outermost first
};

struct stack_node {
	int64_t parent, site; // no site if the node is lost
	int64_t stack;	      // the profile's key
	int64_t best_unwind;  // what is left of a sample's quality
};

// Start it with only `profile` set.
struct definitions {
	struct profile *profile;
	VEC(struct site) sites;
	VEC(struct stack_node) nodes;
	bool damaged;
	uint64_t may_be_lost; // how many more stand-ins the damage so far can account for
};

// Takes a record of any type. Returns false if it contradicts those before it.
bool definitions_add(struct definitions *definitions, int type, const void *row);
void definitions_note_damage(struct definitions *definitions, struct byte_range where);

// After the last record: builds the profile's frames and stacks.
void definitions_finish(struct definitions *definitions);

// From the journal's key to the profile's. False if there is no such stack. `unwind` may be NULL.
bool definitions_translate(const struct definitions *definitions, int64_t *stack, int64_t *unwind);

void definitions_fini(struct definitions *definitions);
