#include "diagnose/graph.h"
#include "tests/unit/unit.h"

enum {
	NODES = 12
};

static void note_knot(const size_t *nodes, size_t count, void *knot_of)
{
	uint32_t members = 0;
	for (size_t i = 0; i < count; i++)
		members |= 1U << nodes[i];
	for (size_t i = 0; i < count; i++)
		((uint32_t *)knot_of)[nodes[i]] = members;
}

// By its definition: a node is in a knot if it reaches something, and all that it reaches reaches
// it.
static void knots_agree_with_brute_force(void **state)
{
	size_t found = 0;
	for (uint64_t round = 0, seed = 3; round < 3000; round++) {
		uint32_t reaches[NODES] = { 0 }, knot_of[NODES] = { 0 };
		scoped(graph_fini) struct graph graph = { 0 };
		for (size_t node = 0; node < NODES; node++) {
			graph_add_node(&graph);
			for (uint64_t edges = (random_below(&seed, 7) + 3) / 4; edges; edges--) {
				graph_add_edge(&graph, random_below(&seed, NODES));
				reaches[node] |= 1U << vec_last(&graph.edges);
			}
		}
		graph_each_knot(&graph, note_knot, knot_of);
		for (size_t via = 0; via < NODES; via++)
			for (size_t node = 0; node < NODES; node++)
				reaches[node] |= reaches[node] >> via & 1 ? reaches[via] : 0;
		for (size_t node = 0; node < NODES; node++) {
			bool in_knot = true;
			for (size_t other = 0; other < NODES; other++)
				in_knot &=
					!(reaches[node] >> other & 1) || reaches[other] >> node & 1;
			assert_int_equal(knot_of[node], in_knot ? reaches[node] : 0);
			found += knot_of[node] != 0;
		}
	}
	assert_true(found > 1000);
}

static void count_nodes(const size_t *nodes, size_t count, void *total)
{
	*(size_t *)total += count;
}

static void a_ring_of_a_million_needs_no_recursion(void **state)
{
	scoped(graph_fini) struct graph graph = { 0 };
	size_t total = 0;
	for (size_t node = 1; node <= 1000000; node++) {
		graph_add_node(&graph);
		graph_add_edge(&graph, node % 1000000);
	}
	graph_each_knot(&graph, count_nodes, &total);
	assert_int_equal(total, 1000000);
}

int main(void)
{
	const struct CMUnitTest graph[] = {
		cmocka_unit_test(knots_agree_with_brute_force),
		cmocka_unit_test(a_ring_of_a_million_needs_no_recursion),
	};
	return cmocka_run_group_tests(graph, NULL, NULL);
}
