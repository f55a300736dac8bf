// What a journal says things are: its sites and stacks, and the profile's keyed rows. Where damage
// has taken a definition, a stand-in keeps its number, so that the records after it stay usable.
#pragma once

#include "core/journal.h"
#include "core/paged.h"

// The name of a stand-in, and the marker for frames that are lost.
#define LOST_NAME "[lost in the journal]"

struct site {
	int64_t module, address;
	VEC(struct frame_row) frames; // outermost first
};

struct stack_node {
	int64_t parent;
	uint32_t site;		  // 0 if the node is lost
	uint32_t stack : 30;	  // the profile's key
	uint32_t best_unwind : 2; // what is left of a sample's quality
};

struct definitions {
	struct profile *profile;
	VEC(struct site) sites;
	struct paged nodes;
	bool damaged;
	uint64_t may_be_lost; // how many more stand-ins the damage so far can account for
};

static inline struct definitions definitions_for(struct profile *profile)
{
	return (struct definitions){ profile, .nodes.item_size = sizeof(struct stack_node) };
}

// Takes a record of any type. Returns false if it contradicts those before it.
bool definitions_add(struct definitions *definitions, int type, const void *row);
void definitions_note_damage(struct definitions *definitions, struct byte_range where);

// The pointer holds until the next call.
static inline struct stack_node *definitions_node(struct definitions *definitions, int64_t key)
{
	return paged_at(&definitions->nodes, (size_t)key - 1);
}

// Once the profile has its stacks: frees the sites, and gives each thread a process.
void definitions_finish(struct definitions *definitions);

void definitions_fini(struct definitions *definitions);
