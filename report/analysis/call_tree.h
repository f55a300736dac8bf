// A profile's stacks joined by function name, under their process and thread: what a flamegraph
// draws and a folded file lists. Bracketed nodes show a sleep, and a stack that is not sure.
#pragma once

#include "report/analysis/comparison.h"
#include "report/analysis/view.h"

enum {
	NODE_GROUP = FRAME_KIND_COUNT,
	NODE_STATE,
	NODE_DOUBT,
	NODE_RANGE,
	NODE_KERNEL,
};

#define LEAST_DRAWN_SHARE 0.0001

struct call_node {
	const char *name;
	int kind;		       // a frame_kind, or one of the above
	uint32_t parent, depth;	       // node 0 is the root; a parent comes before its children
	const struct frame_row *frame; // one of the profile's that it stands for, or NULL
	int64_t self_ns, total_ns;
	int64_t state_ns[STATE_COUNT];
};

// The time of one node that is in one line, with its callees.
struct node_line {
	uint32_t node;
	int64_t line, time_ns;
};

struct call_tree {
	VEC(struct node_line) lines; // of a picture: by node, and the longest first
	VEC(struct call_node) nodes;
	struct strings names;
	VEC(struct comparison) own, whole; // for each node, if two profiles are compared
};

void call_tree_build(struct call_tree *tree, const struct profile *profile, enum view view);
// For people: with the stacks of picture.h, and with processes and functions of one name apart.
void call_tree_build_picture(struct call_tree *tree, const struct profile *profile, enum view view);
// Joins two profiles by their functions alone. A node's own time is the longer of its two.
void call_tree_compare(struct call_tree *tree, const struct profile *old, const struct profile *new,
		       enum view view);
void call_tree_fini(struct call_tree *tree);

// One line per stack: its frames between semicolons, and its time in microseconds; or for a
// comparison its two times.
void write_folded(struct text *out, const struct call_tree *tree);
