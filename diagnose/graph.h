// The wait graph. A waiting node points at the nodes of which any one could set it free; a node
// with no edges is free itself. So a set of nodes is stuck for good, and is the cause of that,
// exactly when it is strongly connected and no edge leaves it: a knot.
#pragma once

#include "core/vec.h"

// Add the nodes in order, each followed by its edges. All zeros is an empty graph.
struct graph {
	VEC(size_t) first_edge;
	VEC(size_t) edges;
};

void graph_add_node(struct graph *graph);
void graph_add_edge(struct graph *graph, size_t to);
void graph_fini(struct graph *graph);

void graph_each_knot(const struct graph *graph,
		     void (*visit)(const size_t *nodes, size_t count, void *context),
		     void *context);
