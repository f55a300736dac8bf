// Builds the wait graph from the threads, and says what each knot in it means.
//
// A finding is proved only if every holder was read from the target or the kernel, no wait in it
// can time out, and none of its threads has been on a CPU from before its holders were read until
// after.
#include <signal.h>

#include "sampler/hang/describe.h"
#include "sampler/hang/finding.h"
#include "sampler/hang/frames.h"
#include "sampler/hang/futex.h"
#include "sampler/hang/graph.h"
#include "sampler/hang/python_wait.h"

// A wait that ends by itself sooner than this is no hang.
#define LONG_TIMEOUT_NS (60 * SECOND)

// Node 0 is whatever psamp cannot see. Each process has a node that points at all its threads.
struct knots {
	struct targets *targets;
	struct findings *findings;
	struct thread_list nodes; // NULL for a process
	struct map node_of_id;
};

struct knot {
	struct thread_list threads;
	size_t by_class[CLASS_WAKE + 1];
	bool certain;
};

static bool is_stuck_waiting(const struct thread *thread)
{
	const struct wait *wait = &thread->wait;
	return !thread->ended && thread->settled && !thread->pending &&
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

static bool catches(const struct thread *thread, int signal)
{
	return thread->stat.caught_signals >> (signal - 1) & 1;
}

// Not INT, which every Python and every shell catches.
static bool takes_orders_by_signal(const struct thread *thread)
{
	return catches(thread, SIGHUP) || catches(thread, SIGTERM) || catches(thread, SIGUSR1) ||
	       catches(thread, SIGUSR2) || catches(thread, SIGALRM);
}

static bool catches_outside_signals(const struct thread *thread)
{
	return takes_orders_by_signal(thread) || catches(thread, SIGINT) ||
	       catches(thread, SIGCHLD);
}

// `flock -w` and many others time a call out with a signal. Locks in memory go back to waiting.
static bool may_time_out(const struct thread *thread)
{
	scoped_text timers = { 0 };
	if (thread->wait.timeout_ns != FOREVER)
		return true;
	return thread->call.number != SYS_futex &&
	       (catches(thread, SIGALRM) ||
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
		(catches(thread, SIGCHLD) && has_child_outside(knot, thread->process)));
}

// A thread that has been woken but has not run yet is in state R. A new one may not be known yet.
static bool is_still_asleep(struct thread *thread)
{
	const struct process *process = thread->process;
	if (thread->wait.kind == WAIT_GIL)
		return gil_is_still_withheld(thread);
	return thread_read_stat(thread) &&
	       (thread->stat.state == 'S' || thread->stat.state == 'D') &&
	       thread_is_unmoved(thread) &&
	       (thread->wait.holders.len == 1 && thread->wait.owner && thread->wait.fd < 0
			? true
			: (size_t)thread->stat.thread_count ==
				  process->threads.len + process->dead_threads);
}

static bool same_object(const struct thread *a, const struct thread *b)
{
	if (a->wait.inode || b->wait.inode)
		return a->wait.inode == b->wait.inode;
	return a->process == b->process && a->wait.address == b->wait.address;
}

static const struct thread *find_kind(const struct knot *knot, enum wait_kind kind)
{
	vec_each(thread, &knot->threads)
		if ((*thread)->wait.kind == kind)
			return *thread;
	return NULL;
}

// A reader whose pipe is kept open by itself, by another reader, or by one that waits for it to
// exit.
static const struct thread *find_starved_reader(const struct knot *knot,
						const struct targets *targets)
{
	vec_each(reader, &knot->threads) {
		if ((*reader)->wait.kind != WAIT_PIPE_READ)
			continue;
		vec_each(holder, &(*reader)->wait.holders) {
			const struct thread *writer = holder_thread(targets, holder);
			if (holder->pid == (*reader)->process->pid ||
			    (writer &&
			     (writer->wait.kind == WAIT_CHILD || same_object(writer, *reader))))
				return *reader;
		}
	}
	return NULL;
}

static const struct thread *find_reader_behind_writer(const struct knot *knot)
{
	vec_each(reader, &knot->threads)
		if ((*reader)->wait.kind == WAIT_RWLOCK && (*reader)->wait.to_read &&
		    (*reader)->wait.readers)
			return *reader;
	return NULL;
}

static const struct thread *find_class(const struct knot *knot, enum wait_class class)
{
	vec_each(thread, &knot->threads)
		if (wait_class(&(*thread)->wait) == class)
			return *thread;
	return NULL;
}

static const char *explain_about(struct text *out, const char *cause, const struct thread *thread,
				 const char *before, const char *after)
{
	text_printf(out, "thread %d %s", thread->tid, before);
	describe_object(&thread->wait, out);
	text_add(out, after);
	return cause;
}

static const char *explain_deadlock(const struct knot *knot, const struct targets *targets,
				    size_t involved, struct text *out)
{
	const struct thread *thread = find_starved_reader(knot, targets);
	if (thread)
		return explain_about(out, "leaked-descriptor", thread,
				     "never gets end-of-file from ",
				     ", because a write end was left open");
	if ((thread = find_kind(knot, WAIT_PIPE_WRITE)) && find_kind(knot, WAIT_CHILD))
		return explain_about(out, "undrained-pipe", thread, "has filled ",
				     ", and its parent waits for it to exit before reading");
	if ((thread = find_reader_behind_writer(knot)))
		return explain_about(out, "recursive-read", thread, "queues behind a writer for ",
				     ", which it probably holds for reading already");
	thread = find_class(knot, CLASS_LOCK);
	if (thread && involved == 1 && frames_find_signal(thread) >= 0)
		return explain_about(out, "signal-handler", thread,
				     "is in a signal handler and wants ",
				     ", which the code that it interrupted holds");
	if (thread && involved == 1 && (thread->wait.holders.len || !knot->by_class[CLASS_WAKE]))
		return explain_about(out, "lock-taken-twice", thread, "wants ",
				     ", which it holds already");
	if (involved == 1 && thread)
		return explain_about(out, "wait-cycle", thread, "wants ",
				     ", and no thread that could release it will ever run");
	if (involved == 1)
		return explain_about(
			out, "wait-cycle", find_class(knot, CLASS_DATA) ?: knot->threads.at[0],
			"waits for ", ", which only its own stuck process could serve");
	text_printf(out, "%zu threads wait for each other", involved);
	if (knot->by_class[CLASS_LOCK] == involved)
		return "lock-order";
	return knot->by_class[CLASS_EXIT] == involved ? "join-cycle" : "wait-cycle";
}

// Where a wait has no recorded holder the knot is its whole process, idle workers and all.
static bool is_involved(const struct knot *knot, const struct thread *thread)
{
	enum wait_class class = wait_class(&thread->wait);
	if (class == CLASS_LOCK || class == CLASS_DATA || thread->wait.kind == WAIT_CHILD ||
	    thread->wait.kind == WAIT_VFORK)
		return true;
	vec_each(other, &knot->threads) {
		const struct wait *wait = &(*other)->wait;
		if (wait->holders.len && wait->holders.at[0].tid == thread->tid &&
		    (wait_class(wait) == CLASS_LOCK || (class != CLASS_WAKE && knot->certain)))
			return true;
	}
	return false;
}

// Two threads that want two locks, with nobody else to hold them, most likely hold each other's.
static void pair_ownerless_locks(const struct knot *knot)
{
	struct thread *pair[2];
	size_t count = 0;
	vec_each(thread, &knot->threads)
		if (wait_class(&(*thread)->wait) == CLASS_LOCK && count++ < 2)
			pair[count - 1] = *thread;
	if (count != 2 || same_object(pair[0], pair[1]) || pair[0]->process != pair[1]->process)
		return;
	for (size_t i = 0; i < 2; i++) {
		struct wait *wait = &pair[i]->wait;
		if (!wait->holders.len) {
			vec_push(&wait->holders, { pair[1 - i]->process->pid, pair[1 - i]->tid });
			wait->certainty = CERTAINTY_LIKELY;
		}
	}
}

// Nothing is held, so this may be an idle pool. It is a finding only with a sign that it is not.
static void explain_sleepers(struct knots *knots, const struct knot *knot)
{
	struct thread *sleeper = NULL;
	const char *reason = NULL;
	size_t futures = 0;
	vec_each(thread, &knot->threads)
		futures += (*thread)->wait.kind == WAIT_FUTURE;
	vec_each(entry, &knot->threads) {
		struct thread *thread = *entry;
		enum wait_kind kind = thread->wait.kind;
		// A handler may post a semaphore or unpark a thread, but INT is seldom used for
		// more.
		bool is_alone = knot->by_class[CLASS_WAKE] == (kind == WAIT_FUTURE ? futures : 1);
		bool needs_a_thread = kind == WAIT_SEMAPHORE || kind == WAIT_PARK
					      ? !catches_outside_signals(thread)
					      : (kind == WAIT_CONDITION || kind == WAIT_QUEUE ||
						 kind == WAIT_FUTURE) &&
							!takes_orders_by_signal(thread) &&
							!catches(thread, SIGCHLD);
		if (kind == WAIT_FUTEX && futex_word_changed(thread))
			reason = ", whose value has changed, but nobody woke it";
		else if (is_alone && needs_a_thread)
			reason = ", and no thread is left that could wake it";
		else
			continue;
		sleeper = thread;
	}
	if (!sleeper)
		return;
	struct finding *finding =
		finding_add(knots->findings, VERDICT_WAITING, "lost-wakeup", CERTAINTY_LIKELY);
	explain_about(&finding->summary, NULL, sleeper, "sleeps on ", reason);
	finding_add_thread(finding, sleeper);
}

// A server keeps its own FIFO open to wait for clients. A signal handler may write to a pipe of its
// own process.
static bool is_self_pipe(const struct knot *knot)
{
	const struct thread *reader = find_class(knot, CLASS_DATA);
	if (knot->by_class[CLASS_LOCK] || knot->by_class[CLASS_DATA] != 1 ||
	    reader->wait.kind == WAIT_PIPE_WRITE)
		return false;
	if (reader->wait.is_named)
		return true;
	if (find_kind(knot, WAIT_CHILD) || !catches_outside_signals(reader))
		return false;
	scoped_vec struct ids children = { 0 };
	procfs_children(reader->process->pid, 0, &children);
	struct task_stat stat;
	vec_each(child, &children)
		if (process_stat_read(*child, &stat) && task_is_dead(&stat))
			return false;
	return true;
}

// A threading.Lock records no owner. If it is all that a forked child waits for, and the parent has
// one at the same address, then it most likely came over locked.
static bool explain_inherited_lock(struct knots *knots, const struct knot *knot)
{
	const struct thread *first = find_kind(knot, WAIT_PYTHON_LOCK);
	if (!first || !first->process->stat.has_not_execed)
		return false;
	vec_each(thread, &knot->threads)
		if (wait_class(&(*thread)->wait) == CLASS_LOCK && !same_object(*thread, first))
			return false;
	struct process *parent = targets_process(knots->targets, first->process->stat.parent_pid);
	if (parent && !python_wait_object_is_in(first, parent))
		return false;
	struct finding *finding = finding_add(knots->findings, VERDICT_ABANDONED_LOCK,
					      "inherited-over-fork", CERTAINTY_LIKELY);
	describe_object(&first->wait, &finding->summary);
	text_add(&finding->summary,
		 " was inherited over fork, and no thread of this process is left to release it");
	vec_each(thread, &knot->threads)
		if ((*thread)->wait.kind == WAIT_PYTHON_LOCK)
			finding_add_thread(finding, *thread);
	return true;
}

static int compare_tids(const void *a, const void *b)
{
	return COMPARE((*(struct thread *const *)a)->tid, (*(struct thread *const *)b)->tid);
}

static void explain_knot(struct knots *knots, struct knot *knot)
{
	bool only_sleepers = !knot->by_class[CLASS_LOCK] && !knot->by_class[CLASS_DATA] &&
			     knot->by_class[CLASS_WAKE];
	size_t before = knots->findings->len;
	if (only_sleepers) {
		explain_sleepers(knots, knot);
	} else if (!explain_inherited_lock(knots, knot) && !is_self_pipe(knot)) {
		pair_ownerless_locks(knot);
		struct finding *finding =
			finding_add(knots->findings, VERDICT_DEADLOCK, NULL,
				    knot->certain ? CERTAINTY_PROVED : CERTAINTY_LIKELY);
		vec_each(thread, &knot->threads)
			if (is_involved(knot, *thread) ||
			    knot->by_class[CLASS_EXIT] == knot->threads.len)
				finding_add_thread(finding, *thread);
		finding->cause = explain_deadlock(knot, knots->targets, finding->tids.len,
						  &finding->summary);
	}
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
		explain_knot(knots, &knot);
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
		    !thread_read_stat(thread) || thread->stat.state != 'S' ||
		    !thread_is_unmoved(thread))
			continue;
		struct finding *finding = NULL;
		for (size_t i = first; i < findings->len; i++)
			if (same_object(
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
			       !may_time_out(thread) && (!inherited || thread == leader);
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
