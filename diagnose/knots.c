#include "diagnose/knots.h"

#include "diagnose/causes.h"
#include "diagnose/wait_graph.h"

enum {
	MAX_NAMED_BYSTANDERS = 3
};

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
static bool is_still_stuck(const struct knot *knot, const struct snapshot_thread *thread,
			   const struct thread_check *check)
{
	const struct wait *wait = &thread->wait;
	return check->is_done && !check->has_moved &&
	       (!check->has_new_sibling || (wait->holders.len == 1 && wait->owner && wait->fd < 0 &&
					    !is_awaited_whole(knot, thread->process)));
}

// False if the finding does not hold, or that is not known yet.
static bool confirm(const struct inquiry *inquiry, const struct knot *knot, struct finding *finding)
{
	const struct party_list *lists[] = { &knot->threads, &knot->idlers };
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		vec_each(thread, lists[i])
			finding->since_ns = MAX(finding->since_ns, (*thread)->since_ns);
	bool holds = true, overlap = true;
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		vec_each(entry, lists[i]) {
			const struct snapshot_thread *thread = *entry;
			const struct thread_check *check =
				inquire(inquiry, thread, finding->since_ns);
			holds &= is_still_stuck(knot, thread, check);
			overlap &= !check->is_by_glimpses || check->glimpsed_ns > finding->since_ns;
			if (finding->certainty == CERTAINTY_PROVED &&
			    (may_time_out(thread) || may_end_by_handler(knot, thread)))
				finding->certainty = CERTAINTY_LIKELY;
		}
	}
	// Sightings that are not known to overlap have not begun to last.
	if (!overlap)
		finding->since_ns = inquiry->snapshot->time_ns;
	return holds;
}

// Returns how many there are. One that is a party already needs no second mention.
static size_t name_bystanders(const struct knot *knot, const struct finding *finding,
			      struct text *out)
{
	size_t count = 0;
	vec_each(entry, &knot->bystanders) {
		const struct snapshot_thread *thread = *entry;
		if (thread->wait.kind == &wait_launcher ||
		    ids_contain(&finding->tids, thread->tid) || count++ >= MAX_NAMED_BYSTANDERS)
			continue;
		text_add(out, count > 1 ? " or " : "");
		describe_party(thread, out);
		if (thread->name && !thread->runner)
			text_printf(out, " \"%s\"", thread->name);
	}
	if (count == MAX_NAMED_BYSTANDERS + 1)
		text_add(out, " or one more");
	else if (count > MAX_NAMED_BYSTANDERS)
		text_printf(out, " or one of %zu more", count - MAX_NAMED_BYSTANDERS);
	return count;
}

static void say_unless(const struct knot *knot, struct finding *finding)
{
	scoped_text names = { 0 };
	const struct snapshot_thread *locker = knot_find_class(knot, CLASS_LOCK);
	bool may_hold = locker && !knot->by_class[CLASS_DATA] &&
			(!locker->wait.holders.len || locker->wait.holders_are_suspects);
	bool may_give_up = false, has_handler = false;
	vec_each(thread, &knot->threads) {
		may_give_up |= (*thread)->wait.socket_times_out ||
			       (!is_stuck_waiting(*thread) && !(*thread)->wait.runs_tasks);
		has_handler |= may_be_woken_by_handler(*thread);
	}
	if (name_bystanders(knot, finding, &names))
		text_printf(
			&finding->summary,
			may_hold
				? "; or else %s, so far seen only waiting, has taken it and not let go"
				: ", unless %s, so far seen only waiting, steps in",
			names.at);
	else if (may_give_up)
		text_add(&finding->summary, ", unless one of them gives up");
	else if (!knot->bystanders.len && knot->certainty != CERTAINTY_POSSIBLE && has_handler)
		text_add(&finding->summary, ", unless a signal yet to come ends that");
	else if (!knot->bystanders.len)
		text_add(&finding->summary, ", unless something that psamp cannot see steps in");
}

// A wait that has come and gone just now is contention, unless it is one that times out.
static bool has_settled(const struct knot *knot, const struct finding *finding)
{
	const struct snapshot *snapshot = knot->snapshot;
	vec_each(tid, &finding->tids) {
		const struct snapshot_thread *thread = snapshot_thread(snapshot, *tid);
		bool keeps_asking = thread->wait.is_polled || thread->wait.timeout_ns != FOREVER ||
				    thread->wait.runs_tasks;
		if (!keeps_asking && thread->rounds &&
		    thread->since_ns > snapshot->time_ns - SETTLED_NS)
			return false;
	}
	return true;
}

// A thread stands for the process of tasks that roam. What it does is no part of the finding.
static void add_lender(const struct knot *knot, struct finding *finding)
{
	int lender = 0;
	vec_each(tid, &finding->tids) {
		const struct snapshot_thread *party = snapshot_thread(knot->snapshot, *tid);
		if (!party->roams_as)
			return;
		lender = party->runner;
	}
	if (lender)
		vec_push(&finding->tids, lender);
}

static void visit_knot(const struct knot *knot, const void *context)
{
	const struct inquiry *inquiry = context;
	struct findings *findings = inquiry->findings;
	size_t before = findings->len;
	explain_knot(knot, findings);
	if (findings->len == before)
		return;
	struct finding *finding = &vec_last(findings);
	// The tables know a finding by its threads.
	for (size_t i = 0; i < finding->tids.len; i++) {
		const struct snapshot_thread *task =
			snapshot_thread(knot->snapshot, finding->tids.at[i]);
		if (task->runner && !task->roams_as)
			finding_add_thread(finding, snapshot_thread(knot->snapshot, task->runner));
	}
	bool is_possible = finding->certainty == CERTAINTY_POSSIBLE;
	if (is_possible && (!finding->is_of_ranks || knot->certainty == CERTAINTY_POSSIBLE))
		say_unless(knot, finding);
	if (!(is_possible ? has_settled(knot, finding) : confirm(inquiry, knot, finding)))
		finding_fini(&findings->at[--findings->len]);
	else
		add_lender(knot, finding);
}

void find_knots(const struct inquiry *inquiry)
{
	wait_graph_each_knot(inquiry->snapshot, GRAPH_STRICT, visit_knot, inquiry);
	if (wants_possible(inquiry->snapshot))
		wait_graph_each_knot(inquiry->snapshot, GRAPH_LENIENT, visit_knot, inquiry);
}
