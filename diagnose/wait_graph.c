#include "diagnose/wait_graph.h"

#include "diagnose/graph.h"

enum {
	MAX_CHAIN = 32 // of waits that lead to the outside; it only bounds the cost
};

// Node 0 is whatever psamp cannot see. Each process has a node that points at its threads, whose
// nodes follow it.
struct node {
	const struct snapshot_process *process;
	const struct snapshot_thread *thread; // NULL for a process
	// It may go on with no help from the others. A process does only if all its threads do.
	bool is_loose;
};

struct wait_graph {
	const struct snapshot *snapshot;
	bool is_lenient;
	VEC(struct node) nodes;
	VEC(size_t) node_of_process;
	void (*visit)(const struct knot *knot, const void *context);
	const void *context;
};

// No holder is on record, but only a thread of the same process could end the wait. An owner that
// is not known yet may be a thread that has only just started.
static bool waits_within_process(const struct wait *wait)
{
	return !wait->holders.len && !wait->owner && !wait->shared && wait->fd < 0 &&
	       (wait_class(wait) == CLASS_LOCK || wait_class(wait) == CLASS_WAKE);
}

// Workers that share a queue wait for their turn at it, and so for the parent that fills it.
static bool waits_for_parent(const struct wait *wait)
{
	return !wait->holders.len && wait->shared && wait->role == ROLE_WORKER;
}

static size_t node_of(const struct wait_graph *graph, struct holder holder)
{
	const struct snapshot_thread *thread = snapshot_thread(graph->snapshot, holder.tid);
	const struct snapshot_process *process = snapshot_process(graph->snapshot, holder.pid);
	if (!process || (holder.tid && (!thread || thread->process != process)))
		return 0;
	size_t node = *vec_item(&graph->node_of_process, process - graph->snapshot->processes.at);
	return holder.tid ? node + 1 + (size_t)(thread - process->threads.at) : node;
}

static bool is_waiting(const struct wait_graph *graph, const struct snapshot_thread *thread)
{
	return thread->wait.owner_fate == OWNER_PRESENT &&
	       (graph->is_lenient ? keeps_waiting(thread) : is_stuck_waiting(thread));
}

// A result will not come from a worker that has nothing to do.
static bool is_idler(const struct wait_graph *graph, const struct wait *wait, size_t holder)
{
	const struct snapshot_thread *thread = graph->nodes.at[holder].thread;
	return thread && thread->wait.role == ROLE_WORKER && wait->cause_if_idle &&
	       (graph->is_lenient || is_stuck_waiting(thread));
}

static bool is_bystander(const struct wait_graph *graph, const struct wait *wait, size_t holder)
{
	bool exit_joins = wait->is_in_exit && wait_class(wait) == CLASS_EXIT;
	return graph->is_lenient && holder && graph->nodes.at[holder].is_loose &&
	       (wait->holders_are_suspects || exit_joins);
}

static bool is_left_out(const struct wait_graph *graph, const struct node *node)
{
	return node->thread->wait.role == ROLE_HOUSEKEEPING ||
	       (graph->is_lenient && node->is_loose);
}

static bool leads_outside(const struct wait_graph *graph, const struct snapshot_thread *thread)
{
	const struct wait *wait = &thread->wait;
	// One whose owner is gone stays, so that those behind it form no knot of their own.
	if (!is_waiting(graph, thread))
		return wait->owner_fate == OWNER_PRESENT;
	vec_each(holder, &wait->holders) {
		size_t node = node_of(graph, *holder);
		if (graph->nodes.at[node].is_loose && !is_idler(graph, wait, node) &&
		    !is_bystander(graph, wait, node))
			return true;
	}
	if (waits_for_parent(wait))
		return graph->nodes
			.at[node_of(graph, (struct holder){ .pid = thread->process->parent_pid })]
			.is_loose;
	return !wait->holders.len && !waits_within_process(wait);
}

static bool loosen_process(struct wait_graph *graph, struct node *process)
{
	bool changed = false, all = true;
	for (struct node *node = process + 1; node <= process + process->process->threads.len;
	     node++) {
		if (!node->is_loose && leads_outside(graph, node->thread))
			node->is_loose = changed = true;
		all &= is_left_out(graph, node);
	}
	changed |= process->is_loose != all;
	process->is_loose = all;
	return changed;
}

static void add_nodes(struct wait_graph *graph)
{
	vec_push(&graph->nodes, { .is_loose = true });
	vec_each(process, &graph->snapshot->processes) {
		vec_push(&graph->node_of_process, graph->nodes.len);
		vec_push(&graph->nodes, { .process = process });
		vec_each(thread, &process->threads)
			vec_push(&graph->nodes, { process, .thread = thread });
	}
	bool changed = graph->is_lenient;
	for (int pass = 0; changed && pass < MAX_CHAIN; pass++) {
		changed = false;
		vec_each(first, &graph->node_of_process)
			changed |= loosen_process(graph, &graph->nodes.at[*first]);
	}
}

static void add_wait_edges(const struct wait_graph *graph, struct graph *edges, size_t from)
{
	const struct snapshot_thread *thread = graph->nodes.at[from].thread;
	const struct wait *wait = &thread->wait;
	if (!is_waiting(graph, thread))
		return;
	vec_each(holder, &wait->holders) {
		size_t to = node_of(graph, *holder);
		bool counts = !is_idler(graph, wait, to) && !is_bystander(graph, wait, to);
		graph_add_edge(edges, counts ? to : from);
	}
	if (waits_for_parent(wait))
		graph_add_edge(edges, node_of(graph, (struct holder){
							     .pid = thread->process->parent_pid }));
	if (waits_within_process(wait))
		graph_add_edge(edges,
			       node_of(graph, (struct holder){ .pid = thread->process->pid }));
}

static void add_edges(const struct wait_graph *graph, struct graph *edges)
{
	graph_add_node(edges);
	vec_each(first, &graph->node_of_process) {
		size_t last = *first + graph->nodes.at[*first].process->threads.len;
		graph_add_node(edges);
		for (size_t node = *first + 1; node <= last; node++)
			if (!is_left_out(graph, &graph->nodes.at[node]))
				graph_add_edge(edges, node);
		for (size_t node = *first + 1; node <= last; node++) {
			graph_add_node(edges);
			add_wait_edges(graph, edges, node);
		}
	}
}

static void lower(struct knot *knot, enum certainty certainty)
{
	if (knot->certainty != CERTAINTY_POSSIBLE && certainty != CERTAINTY_PROVED)
		knot->certainty = certainty == CERTAINTY_POSSIBLE ? certainty : CERTAINTY_LIKELY;
}

static void add_once(struct party_list *list, struct map *added,
		     const struct snapshot_thread *thread)
{
	if (!map_get(added, (uint64_t)thread->tid, 0))
		vec_push(list, thread);
	map_put(added, (uint64_t)thread->tid, 0, 1);
}

// Of a process's threads, or of just one.
static void add_left_out(const struct wait_graph *graph, size_t at, struct knot *knot,
			 struct map *added)
{
	const struct node *first = &graph->nodes.at[at];
	const struct node *last = first->thread ? first : first + first->process->threads.len;
	for (const struct node *node = first + !first->thread; node <= last; node++) {
		if (!is_left_out(graph, node))
			continue;
		lower(knot, CERTAINTY_LIKELY);
		if (first->thread || node->thread->wait.role != ROLE_HOUSEKEEPING)
			add_once(&knot->bystanders, added, node->thread);
	}
}

static void add_member(const struct wait_graph *graph, const struct snapshot_thread *thread,
		       struct knot *knot, struct map *added)
{
	const struct wait *wait = &thread->wait;
	vec_push(&knot->threads, thread);
	knot->by_class[class_in_knot(thread)]++;
	knot->is_open_ended |= !wait->holders.len ||
			       (wait->holders_are_suspects && wait_class(wait) == CLASS_WAKE);
	lower(knot, !is_stuck_waiting(thread) ? CERTAINTY_POSSIBLE
		    : wait->holders.len	      ? wait->certainty
					      : CERTAINTY_LIKELY);
	vec_each(holder, &wait->holders) {
		size_t node = node_of(graph, *holder);
		if (is_idler(graph, wait, node))
			add_once(&knot->idlers, added, graph->nodes.at[node].thread);
		else if (is_bystander(graph, wait, node))
			add_left_out(graph, node, knot, added);
	}
}

static int compare_tids(const void *a, const void *b)
{
	return COMPARE((*(const struct snapshot_thread *const *)a)->tid,
		       (*(const struct snapshot_thread *const *)b)->tid);
}

static void visit_nodes(const size_t *nodes, size_t count, void *context)
{
	const struct wait_graph *graph = context;
	struct knot knot = { graph->snapshot, .certainty = graph->snapshot->presumes_waits
								   ? CERTAINTY_LIKELY
								   : CERTAINTY_PROVED };
	scoped(map_fini) struct map added = { 0 };
	for (size_t i = 0; i < count; i++) {
		const struct snapshot_thread *thread = graph->nodes.at[nodes[i]].thread;
		if (thread)
			add_member(graph, thread, &knot, &added);
		else
			add_left_out(graph, nodes[i], &knot, &added);
	}
	bool all_stuck = !knot.bystanders.len;
	vec_each(thread, &knot.threads)
		all_stuck &= is_stuck_waiting(*thread);
	vec_each(thread, &knot.idlers)
		all_stuck &= is_stuck_waiting(*thread);
	lower(&knot, !all_stuck	       ? CERTAINTY_POSSIBLE
		     : knot.idlers.len ? CERTAINTY_LIKELY
				       : CERTAINTY_PROVED);
	vec_sort(&knot.threads, compare_tids);
	vec_sort(&knot.bystanders, compare_tids);
	// The lenient graph has the knots of the strict one too.
	if (knot.threads.len && all_stuck != graph->is_lenient)
		graph->visit(&knot, graph->context);
	vec_fini(&knot.threads);
	vec_fini(&knot.idlers);
	vec_fini(&knot.bystanders);
}

void wait_graph_each_knot(const struct snapshot *snapshot, enum strictness strictness,
			  void (*visit)(const struct knot *knot, const void *context),
			  const void *context)
{
	struct wait_graph graph = { snapshot, strictness == GRAPH_LENIENT, .visit = visit,
				    .context = context };
	struct graph edges = { 0 };
	add_nodes(&graph);
	add_edges(&graph, &edges);
	graph_each_knot(&edges, visit_nodes, &graph);
	graph_fini(&edges);
	vec_fini(&graph.nodes);
	vec_fini(&graph.node_of_process);
}
