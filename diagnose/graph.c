// Tarjan's algorithm, with its own stack, since a chain of waits can be as long as there are
// threads.
#include "diagnose/graph.h"

struct mark {
	size_t order, lowest; // order is 0 until the node is reached
	size_t next_edge;
	bool placed;  // in a finished component
	bool escapes; // has an edge into another component
};

struct traversal {
	const struct graph *graph;
	struct mark *marks;
	VEC(size_t) path, open;
	size_t reached;
};

void graph_add_node(struct graph *graph)
{
	vec_push(&graph->first_edge, graph->edges.len);
}

void graph_add_edge(struct graph *graph, size_t to)
{
	vec_push(&graph->edges, to);
}

void graph_fini(struct graph *graph)
{
	vec_fini(&graph->first_edge);
	vec_fini(&graph->edges);
}

static size_t edges_end(const struct graph *graph, size_t node)
{
	return node + 1 < graph->first_edge.len ? graph->first_edge.at[node + 1] : graph->edges.len;
}

static void enter(struct traversal *traversal, size_t node)
{
	traversal->reached++;
	traversal->marks[node] =
		(struct mark){ .order = traversal->reached,
			       .lowest = traversal->reached,
			       .next_edge = traversal->graph->first_edge.at[node] };
	vec_push(&traversal->path, node);
	vec_push(&traversal->open, node);
}

// Takes the component whose first node is `root` off the open ones. Its size if it is a knot, else
// 0.
static size_t close_component(struct traversal *traversal, size_t root)
{
	const struct graph *graph = traversal->graph;
	bool is_knot = edges_end(graph, root) > graph->first_edge.at[root];
	size_t count = 0;
	for (bool done = false; !done; count++) {
		size_t node = traversal->open.at[--traversal->open.len];
		traversal->marks[node].placed = true;
		is_knot &= !traversal->marks[node].escapes;
		done = node == root;
	}
	return is_knot ? count : 0;
}

void graph_each_knot(const struct graph *graph,
		     void (*visit)(const size_t *nodes, size_t count, void *context), void *context)
{
	struct traversal traversal = {
		.graph = graph, .marks = must_calloc(graph->first_edge.len, sizeof(struct mark))
	};
	for (size_t start = 0; start < graph->first_edge.len; start++) {
		if (!traversal.marks[start].order)
			enter(&traversal, start);
		while (traversal.path.len) {
			size_t node = vec_last(&traversal.path);
			struct mark *mark = &traversal.marks[node];
			if (mark->next_edge == edges_end(graph, node)) {
				traversal.path.len--;
				size_t count = mark->lowest == mark->order
						       ? close_component(&traversal, node)
						       : 0;
				if (count)
					visit(traversal.open.at + traversal.open.len, count,
					      context);
				continue;
			}
			size_t to = graph->edges.at[mark->next_edge];
			const struct mark *next = &traversal.marks[to];
			if (!next->order) {
				enter(&traversal, to); // and come back to this edge afterwards
				continue;
			}
			mark->next_edge++;
			mark->escapes |= next->placed;
			if (!next->placed)
				mark->lowest = MIN(mark->lowest, next->lowest);
		}
	}
	free(traversal.marks);
	vec_fini(&traversal.path);
	vec_fini(&traversal.open);
}
