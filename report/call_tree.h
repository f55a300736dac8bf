// A profile's stacks joined by function name, under their process and thread: what a flamegraph
// draws and a folded file lists. Bracketed nodes show a sleep, and a stack that is not sure.
#pragma once

#include "report/view.h"

enum {
	NODE_GROUP = FRAME_MARKER + 1,
	NODE_STATE,
	NODE_DOUBT,
	NODE_RANGE,
	NODE_KERNEL,
};

struct call_node {
	const char *name;
	int kind;		// a frame_kind, or one of the above
	uint32_t parent, depth; // node 0 is the root; a parent comes before its children
	int64_t self_ns, total_ns;
	int64_t state_ns[STATE_COUNT];
};

struct call_tree {
	VEC(struct call_node) nodes;
	struct strings names;
};

void call_tree_build(struct call_tree *tree, const struct profile *profile, enum view view);
void call_tree_fini(struct call_tree *tree);

// One line per stack: its frames between semicolons, and its time in microseconds.
void write_folded(struct text *out, const struct profile *profile, enum view view);
