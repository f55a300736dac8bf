#include "diagnose/knots.h"

#include "diagnose/causes.h"
#include "diagnose/graph.h"

// Node 0 is whatever psamp cannot see. Each process has a node that points at all its threads,
// whose nodes follow it.
struct knots {
	const struct inquiry *inquiry;
	VEC(const struct snapshot_thread *) nodes; // NULL for a process
	VEC(size_t) node_of_process;
};

// No holder is on record, but only a thread of the same process could end the wait. An owner that
// is not known yet may be a thread that has only just started.
static bool waits_within_process(const struct wait *wait)
{
	return !wait->holders.len && !wait->owner && !wait->shared && wait->fd < 0 &&
	       (wait_class(wait) == CLASS_LOCK || wait_class(wait) == CLASS_WAKE);
}

static size_t node_of(const struct knots *knots, struct holder holder)
{
	const struct snapshot *snapshot = knots->inquiry->snapshot;
	const struct snapshot_thread *thread = snapshot_thread(snapshot, holder.tid);
	const struct snapshot_process *process = snapshot_process(snapshot, holder.pid);
	if (!process || (holder.tid && (!thread || thread->process != process)))
		return 0;
	size_t node = *vec_item(&knots->node_of_process, process - snapshot->processes.at);
	return holder.tid ? node + 1 + (size_t)(thread - process->threads.at) : node;
}

static void add_wait_edges(const struct knots *knots, struct graph *graph,
			   const struct snapshot_thread *thread)
{
	const struct wait *wait = &thread->wait;
	if (!is_stuck_waiting(thread) || wait->owner_fate != OWNER_PRESENT)
		return;
	vec_each(holder, &wait->holders)
		graph_add_edge(graph, node_of(knots, *holder));
	if (waits_within_process(wait))
		graph_add_edge(graph,
			       node_of(knots, (struct holder){ thread->process->pid, .tid = 0 }));
}

static void build_graph(struct knots *knots, struct graph *graph)
{
	const struct snapshot *snapshot = knots->inquiry->snapshot;
	vec_push(&knots->nodes, NULL);
	vec_each(process, &snapshot->processes) {
		vec_push(&knots->node_of_process, knots->nodes.len);
		vec_push(&knots->nodes, NULL);
		vec_each(thread, &process->threads)
			vec_push(&knots->nodes, thread);
	}
	graph_add_node(graph);
	vec_each(process, &snapshot->processes) {
		graph_add_node(graph);
		size_t first = graph->first_edge.len;
		for (size_t i = 0; i < process->threads.len; i++)
			graph_add_edge(graph, first + i);
		vec_each(thread, &process->threads) {
			graph_add_node(graph);
			add_wait_edges(knots, graph, thread);
		}
	}
}

static bool has_child_outside(const struct knot *knot, const struct snapshot_process *process)
{
	vec_each(child, &process->live_children) {
		bool is_stuck = false;
		vec_each(thread, &knot->threads)
			is_stuck |= (*thread)->process->pid == *child;
		if (!is_stuck)
			return true;
	}
	return false;
}

// A handler may write to a pipe or close it. It cannot safely release a lock in memory.
static bool may_end_by_handler(const struct knot *knot, const struct snapshot_thread *thread)
{
	return !thread->wait.in_memory &&
	       (takes_orders_by_signal(thread) ||
		(catches(thread, SIGCHLD) && has_child_outside(knot, thread->process)));
}

static bool is_awaited_whole(const struct knot *knot, const struct snapshot_process *process)
{
	vec_each(thread, &knot->threads)
		vec_each(holder, &(*thread)->wait.holders)
			if (holder->pid == process->pid && !holder->tid)
				return true;
	return false;
}

// A new thread could end any wait but one for a known owner, in its own process and for it.
static bool is_still_stuck(const struct knot *knot, const struct snapshot_thread *thread)
{
	const struct wait *wait = &thread->wait;
	return !thread->check.has_moved &&
	       (!thread->check.has_new_sibling ||
		(wait->holders.len == 1 && wait->owner && wait->fd < 0 &&
		 !is_awaited_whole(knot, thread->process)));
}

// False if the finding does not hold, or that is not known yet.
static bool confirm(const struct inquiry *inquiry, const struct knot *knot, struct finding *finding)
{
	vec_each(thread, &knot->threads)
		finding->since_ns = MAX(finding->since_ns, (*thread)->since_ns);
	bool holds = true, overlap = true;
	vec_each(entry, &knot->threads) {
		const struct snapshot_thread *thread = *entry;
		holds &=
			inquire(inquiry, thread, finding->since_ns) && is_still_stuck(knot, thread);
		overlap &= !thread->check.is_by_glimpses ||
			   thread->check.glimpsed_ns > finding->since_ns;
		if (finding->certainty == CERTAINTY_PROVED &&
		    (may_time_out(thread) || may_end_by_handler(knot, thread)))
			finding->certainty = CERTAINTY_LIKELY;
	}
	// Sightings that are not known to overlap have not begun to last.
	if (!overlap)
		finding->since_ns = inquiry->snapshot->time_ns;
	return holds;
}

static int compare_tids(const void *a, const void *b)
{
	return COMPARE((*(const struct snapshot_thread *const *)a)->tid,
		       (*(const struct snapshot_thread *const *)b)->tid);
}

static void visit_knot(const size_t *nodes, size_t count, void *context)
{
	const struct knots *knots = context;
	const struct snapshot *snapshot = knots->inquiry->snapshot;
	struct knot knot = { snapshot, .certain = !snapshot->presumes_waits };
	for (size_t i = 0; i < count; i++) {
		const struct snapshot_thread *thread = knots->nodes.at[nodes[i]];
		if (!thread)
			continue;
		vec_push(&knot.threads, thread);
		knot.by_class[wait_class(&thread->wait)]++;
		knot.certain &=
			thread->wait.holders.len && thread->wait.certainty == CERTAINTY_PROVED;
	}
	vec_sort(&knot.threads, compare_tids);
	struct findings *findings = knots->inquiry->findings;
	size_t before = findings->len;
	if (knot.threads.len)
		explain_knot(&knot, findings);
	if (findings->len > before && !confirm(knots->inquiry, &knot, &vec_last(findings)))
		finding_fini(&findings->at[--findings->len]);
	vec_fini(&knot.threads);
}

void find_knots(const struct inquiry *inquiry)
{
	struct knots knots = { .inquiry = inquiry };
	struct graph graph = { 0 };
	build_graph(&knots, &graph);
	graph_each_knot(&graph, visit_knot, &knots);
	graph_fini(&graph);
	vec_fini(&knots.nodes);
	vec_fini(&knots.node_of_process);
}
