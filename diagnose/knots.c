// Builds the wait graph from the threads, finds its knots, and says how sure each is.
//
// A finding is proved only if every holder was read from the target or the kernel, no wait in it
// can time out, and none of its threads has been on a CPU from before its holders were read until
// after.
#include "sampler/collect/describe.h"
#include "diagnose/graph.h"
#include "diagnose/knot.h"
#include "symbolize/runtimes/python/waits.h"

// A wait that ends by itself sooner than this is no hang.
#define LONG_TIMEOUT_NS (60 * SECOND)

// Node 0 is whatever psamp cannot see. Each process has a node that points at all its threads.
struct knots {
	struct targets *targets;
	struct findings *findings;
	struct thread_list nodes; // NULL for a process
	struct map node_of_id;
};

static bool is_stuck_waiting(const struct thread *thread)
{
	const struct wait *wait = &thread->wait;
	return !thread->ended &&
	       ((thread->settled && !thread->pending) || sleeper_is_unstirred(thread)) &&
	       wait->timeout_ns >= LONG_TIMEOUT_NS && wait_class(wait) != CLASS_OUTSIDE;
}

// No holder is on record, but only a thread of the same process could end the wait.
static bool waits_within_process(const struct wait *wait)
{
	return !wait->holders.len && !wait->shared && wait->fd < 0 &&
	       (wait_class(wait) == CLASS_LOCK || wait_class(wait) == CLASS_WAKE);
}

static size_t node_of(const struct knots *knots, const struct holder *holder)
{
	const struct thread *thread =
		holder->tid ? targets_thread(knots->targets, holder->tid) : NULL;
	const struct process *process =
		holder->tid ? NULL : targets_process(knots->targets, holder->pid);
	return map_get(&knots->node_of_id, thread ? thread->id : process ? process->id : 0, 0);
}

static void add_wait_edges(const struct knots *knots, struct graph *graph,
			   const struct thread *thread)
{
	const struct wait *wait = &thread->wait;
	if (!is_stuck_waiting(thread) || wait->owner_gone)
		return;
	vec_each(holder, &wait->holders)
		graph_add_edge(graph, node_of(knots, holder));
	// An owner that is not known yet may be a thread that has only just started.
	if (waits_within_process(wait) && !wait->owner)
		graph_add_edge(graph, map_get(&knots->node_of_id, thread->process->id, 0));
}

static void build_graph(struct knots *knots, struct graph *graph)
{
	vec_push(&knots->nodes, NULL);
	vec_each(process, &knots->targets->processes) {
		map_put(&knots->node_of_id, (*process)->id, 0, knots->nodes.len);
		vec_push(&knots->nodes, NULL);
		vec_each(thread, &(*process)->threads) {
			map_put(&knots->node_of_id, (*thread)->id, 0, knots->nodes.len);
			vec_push(&knots->nodes, *thread);
		}
	}
	graph_add_node(graph);
	vec_each(process, &knots->targets->processes) {
		graph_add_node(graph);
		size_t first = graph->first_edge.len;
		for (size_t i = 0; i < (*process)->threads.len; i++)
			graph_add_edge(graph, first + i);
		vec_each(thread, &(*process)->threads) {
			graph_add_node(graph);
			if ((*process)->wanted)
				add_wait_edges(knots, graph, *thread);
		}
	}
}

// `flock -w` and many others time a call out with a signal. Locks in memory go back to waiting.
static bool may_time_out(const struct thread *thread)
{
	scoped_text timers = { 0 };
	if (thread->wait.timeout_ns != FOREVER)
		return true;
	return thread->call.number != SYS_futex &&
	       (thread_catches(thread, SIGALRM) ||
		(procfs_read(&timers, "%d/timers", thread->process->pid) && timers.len));
}

static bool has_child_outside(const struct knot *knot, const struct process *process)
{
	scoped_vec struct ids children = { 0 };
	procfs_children(process->pid, 0, &children);
	vec_each(child, &children) {
		struct task_stat stat;
		bool is_stuck = !process_stat_read(*child, &stat) || task_is_dead(&stat);
		vec_each(thread, &knot->threads)
			is_stuck |= (*thread)->process->pid == *child;
		if (!is_stuck)
			return true;
	}
	return false;
}

// A handler may write to a pipe or close it. It cannot safely release a lock in memory.
static bool may_end_by_handler(const struct knot *knot, const struct thread *thread)
{
	return thread->call.number != SYS_futex &&
	       (takes_orders_by_signal(thread) ||
		(thread_catches(thread, SIGCHLD) && has_child_outside(knot, thread->process)));
}

static bool sleeps_unmoved(struct thread *thread, const char *states)
{
	if (!thread_read_stat(thread))
		return false;
	if (sleepers_are_opaque())
		return thread_read_count(thread) && sleeper_is_unstirred(thread);
	return strchr(states, thread->stat.state) && thread_is_unmoved(thread);
}

// A thread that has been woken but has not run yet is in state R. A new one may not be known yet.
static bool is_still_asleep(struct thread *thread)
{
	const struct process *process = thread->process;
	if (thread->wait.kind == WAIT_GIL)
		return gil_is_still_withheld(thread);
	return sleeps_unmoved(thread, "SD") &&
	       (thread->wait.holders.len == 1 && thread->wait.owner && thread->wait.fd < 0
			? true
			: (size_t)thread->stat.thread_count ==
				  process->threads.len + process->dead_threads);
}

static int compare_tids(const void *a, const void *b)
{
	return COMPARE((*(struct thread *const *)a)->tid, (*(struct thread *const *)b)->tid);
}

static void judge_knot(struct knots *knots, struct knot *knot)
{
	size_t before = knots->findings->len;
	explain_knot(knot, knots->targets, knots->findings);
	if (knots->findings->len == before)
		return;
	struct finding *finding = &vec_last(knots->findings);
	bool holds = true;
	vec_each(thread, &knot->threads) {
		holds = holds && is_still_asleep(*thread);
		finding->since_ns = MAX(finding->since_ns, (*thread)->seen_ns);
		if (finding->certainty == CERTAINTY_PROVED &&
		    (may_time_out(*thread) || may_end_by_handler(knot, *thread)))
			finding->certainty = CERTAINTY_LIKELY;
	}
	// Sightings that are not known to overlap have not begun to last.
	bool overlap = true;
	vec_each(thread, &knot->threads)
		overlap &= sleeper_confirmed_after(*thread, finding->since_ns);
	if (!overlap)
		finding->since_ns = knots->targets->current.ns;
	if (!holds)
		finding_fini(&knots->findings->at[--knots->findings->len]);
}

static void visit_knot(const size_t *nodes, size_t count, void *context)
{
	struct knots *knots = context;
	// Without /proc/PID/syscall, a thread that was stopped is only presumed to be back in its
	// call.
	struct knot knot = { .certain = procfs_features()->syscall };
	for (size_t i = 0; i < count; i++) {
		struct thread *thread = knots->nodes.at[nodes[i]];
		if (!thread)
			continue;
		vec_push(&knot.threads, thread);
		knot.by_class[wait_class(&thread->wait)]++;
		knot.certain &=
			thread->wait.holders.len && thread->wait.certainty == CERTAINTY_PROVED;
	}
	vec_sort(&knot.threads, compare_tids);
	if (knot.threads.len)
		judge_knot(knots, &knot);
	vec_fini(&knot.threads);
}

// Whether the id is that of a thread that was there before the fork, in the parent or above.
static bool came_over_fork(const struct process *process, int owner)
{
	if (!process->stat.has_not_execed)
		return false;
	// Ids rise, so one below the process's own is older than it. After a wrap, ask the parent.
	int own_pid = process->in_pid_namespace ? procfs_namespace_id(process->pid, process->pid)
						: process->pid;
	struct task_stat stat;
	return owner < own_pid || task_stat_read(process->stat.parent_pid, owner, &stat);
}

static void find_abandoned(struct findings *findings, struct process *process)
{
	size_t first = findings->len;
	vec_each(entry, &process->threads) {
		struct thread *thread = *entry;
		if (!thread->wait.owner_gone || !is_stuck_waiting(thread) ||
		    !sleeps_unmoved(thread, "S"))
			continue;
		struct finding *finding = NULL;
		for (size_t i = first; i < findings->len; i++)
			if (waits_share_object(
				    targets_thread(process->targets, findings->at[i].tids.at[0]),
				    thread))
				finding = &findings->at[i];
		bool inherited =
			!thread->wait.shared && came_over_fork(process, thread->wait.owner);
		// The thread that forked keeps its locks under a new id, and may yet release them.
		const struct thread *leader = targets_thread(process->targets, process->pid);
		if (inherited && leader && !is_stuck_waiting(leader))
			continue;
		bool certain = thread->wait.certainty == CERTAINTY_PROVED &&
			       !sleepers_are_opaque() && !may_time_out(thread) &&
			       (!inherited || thread == leader);
		if (!finding) {
			finding = finding_add(findings, VERDICT_ABANDONED_LOCK,
					      inherited ? "inherited-over-fork" : "owner-exited",
					      certain ? CERTAINTY_PROVED : CERTAINTY_LIKELY);
			describe_object(&thread->wait, &finding->summary);
			char owner[32] = "a thread";
			if (thread->wait.owner)
				format_array(owner, "thread %d", thread->wait.owner);
			text_printf(
				&finding->summary,
				inherited
					? " was inherited over fork while %s of the parent held it"
					: " was left locked by %s, which has exited",
				owner);
		}
		finding_add_thread(finding, thread);
	}
}

void find_knots(struct targets *targets, struct findings *findings)
{
	struct knots knots = { .targets = targets, .findings = findings };
	struct graph graph = { 0 };
	build_graph(&knots, &graph);
	graph_each_knot(&graph, visit_knot, &knots);
	graph_fini(&graph);
	vec_fini(&knots.nodes);
	map_fini(&knots.node_of_id);
	vec_each(process, &targets->processes)
		if ((*process)->wanted)
			find_abandoned(findings, *process);
}
