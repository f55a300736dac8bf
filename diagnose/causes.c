#include "diagnose/causes.h"

#include "diagnose/pipes.h"
#include "diagnose/rank_knots.h"
#include "diagnose/sleepers.h"

static bool has_one_lock(const struct knot *knot)
{
	const struct snapshot_thread *first = knot_find_class(knot, CLASS_LOCK);
	vec_each(thread, &knot->threads)
		if (class_in_knot(*thread) == CLASS_LOCK && !waits_share_object(*thread, first))
			return false;
	return first;
}

// A runtime speaks for one wait. A lock or a full pipe beside it says more about the knot.
static const struct snapshot_thread *explained_by_runtime(const struct knot *knot)
{
	bool is_lone_lock = has_one_lock(knot);
	vec_each(entry, &knot->threads) {
		const struct snapshot_thread *thread = *entry;
		const struct wait *wait = &thread->wait;
		if (!wait->cause || wait->role ||
		    (thread->is_in_handler && wait_class(wait) == CLASS_LOCK))
			continue;
		if (wait_class(wait) == CLASS_LOCK
			    ? is_lone_lock || (wait->holders.len && !wait->holders_are_suspects)
			    : !knot->by_class[CLASS_LOCK] &&
				      (wait->kind == &wait_pipe_write ||
				       !knot_find_kind(knot, &wait_pipe_write)))
			return thread;
	}
	return NULL;
}

static const struct snapshot_thread *reader_behind_writer(const struct knot *knot,
							  const struct finding *finding)
{
	vec_each(reader, &knot->threads)
		if ((*reader)->wait.to_read && (*reader)->wait.readers)
			return *reader;
	return NULL;
}

static const struct snapshot_thread *lone_locker(const struct knot *knot,
						 const struct finding *finding)
{
	return finding->tids.len == 1 ? knot_find_class(knot, CLASS_LOCK) : NULL;
}

// Others may queue for the same lock.
static const struct snapshot_thread *locker_in_handler(const struct knot *knot,
						       const struct finding *finding)
{
	vec_each(thread, &knot->threads)
		if ((*thread)->is_in_handler && class_in_knot(*thread) == CLASS_LOCK &&
		    has_one_lock(knot) && (finding->tids.len == 1 || !(*thread)->wait.holders.len))
			return *thread;
	return NULL;
}

static const struct snapshot_thread *second_locker(const struct knot *knot,
						   const struct finding *finding)
{
	const struct snapshot_thread *thread = lone_locker(knot, finding);
	bool has_no_other = !knot->by_class[CLASS_WAKE] && !knot->bystanders.len;
	return thread && (thread->wait.holders.len || has_no_other) ? thread : NULL;
}

static const struct snapshot_thread *second_initialiser(const struct knot *knot,
							const struct finding *finding)
{
	const struct snapshot_thread *thread = second_locker(knot, finding);
	return thread && thread->wait.kind->is_initialiser ? thread : NULL;
}

static const struct snapshot_thread *possibly_second_locker(const struct knot *knot,
							    const struct finding *finding)
{
	return knot->by_class[CLASS_WAKE] ? NULL : lone_locker(knot, finding);
}

static const struct snapshot_thread *lone_waiter(const struct knot *knot,
						 const struct finding *finding)
{
	return finding->tids.len == 1 ? knot_find_class(knot, CLASS_DATA) ?: knot->threads.at[0]
				      : NULL;
}

static const struct snapshot_thread *lone_writer(const struct knot *knot,
						 const struct finding *finding)
{
	const struct snapshot_thread *thread = lone_waiter(knot, finding);
	return thread && same_string(thread->wait.kind->direction, "write") ? thread : NULL;
}

// Of threads that all want one lock which records no owner.
static const struct snapshot_thread *one_of_its_lockers(const struct knot *knot,
							const struct finding *finding)
{
	const struct snapshot_thread *first = knot_find_class(knot, CLASS_LOCK);
	return has_one_lock(knot) && !first->wait.holders.len &&
			       knot->by_class[CLASS_LOCK] == finding->tids.len
		       ? first
		       : NULL;
}

// The first that finds a thread is the cause.
// clang-format off
static const struct {
	const struct snapshot_thread *(*find)(const struct knot *, const struct finding *);
	struct cause cause;
} deadlocks[] = {
	{ reader_behind_writer, { "recursive-read", "queues behind a writer for ", ", and that writer waits for a reader that does not let go, perhaps this very thread",
	  "take a read lock only once in a thread, do not hold it while blocking on something else, and release it on every path" } },
	{ locker_in_handler, { "signal-handler", "is in a signal handler and wants ", ", which the code that it interrupted holds",
	  HANDLER_ADVICE } },
	{ second_initialiser, { "lock-taken-twice", "waits for ", ", which it is running itself",
	  "break the recursion: what the initialiser calls must not need the thing that it is making" } },
	{ second_locker, { "lock-taken-twice", "wants ", ", which it holds already",
	  "release it before the inner call, or have that call use the lock that is held" } },
	{ possibly_second_locker, { "lock-taken-twice", "wants ", ", which it may hold already",
	  "see who takes it; if it is this thread, release it before the inner call" } },
	{ one_of_its_lockers, { "wait-cycle", "wants ", ", which it holds itself, or whose holder is stuck too",
	  "look for a thread here that takes it twice, or holds it while it waits, or for a path that never releases it" } },
	{ lone_writer, { "wait-cycle", "has filled ", ", which only its own process could read, and no thread of that does",
	  "have another thread keep reading it, or write without blocking" } },
	{ lone_waiter, { "wait-cycle", "waits for ", ", which only its own stuck process could serve",
	  "have another thread or process serve it, or do not block on it" } },
};
// clang-format on

static bool blame_waiting_holder(const struct knot *knot, struct finding *finding)
{
	static const struct cause kept_by_idler = {
		"never-released", "wants ", ", which an idle worker has kept from an earlier job",
		"release it on every way out of that job, errors included, and before waiting for the next"
	};
	vec_each(entry, &knot->threads) {
		const struct wait *wait = &(*entry)->wait;
		const struct snapshot_thread *holder =
			wait->holders.len == 1 ? holder_in(knot->snapshot, wait->holders.at) : NULL;
		if (class_in_knot(*entry) != CLASS_LOCK || !holder || !knot_has(knot, holder) ||
		    class_in_knot(holder) == CLASS_LOCK)
			continue;
		if (holder->wait.role == ROLE_WORKER) {
			finding_blame(finding, *entry, &kept_by_idler);
			return true;
		}
		describe_party(holder, &finding->summary);
		text_add(&finding->summary, " holds ");
		wait_describe_object(wait, &finding->summary);
		text_add(&finding->summary, " while it waits, and ");
		describe_party(*entry, &finding->summary);
		bool is_for_data = class_in_knot(holder) == CLASS_DATA;
		text_add(&finding->summary,
			 is_for_data && knot->bystanders.len
				 ? " needs it meanwhile"
				 : ", which would have to end that wait, needs it first");
		finding->cause = "wait-cycle";
		finding->advice =
			is_for_data
				? "release the lock before reading or writing, see why the other end is silent, and give the call a timeout"
				: "release the lock before waiting";
		return true;
	}
	return false;
}

static void name_cycle(const struct knot *knot, struct finding *finding)
{
	size_t involved = finding->tids.len;
	bool of_locks = knot->by_class[CLASS_LOCK] == involved,
	     of_joins = knot->by_class[CLASS_EXIT] == involved;
	const struct snapshot_thread *first = knot->threads.at[0];
	text_printf(&finding->summary, "%zu %ss wait for each other", involved,
		    first->roams_as
			    ?: first->runner ? "task"
					     : "thread");
	for (size_t i = 0; !of_locks && !of_joins && involved == 2 && i < involved; i++) {
		const struct snapshot_thread *thread =
			snapshot_thread(knot->snapshot, finding->tids.at[i]);
		text_add(&finding->summary, i ? ", and " : ": ");
		describe_wait_briefly(thread, &finding->summary);
	}
	finding->cause = of_locks ? "lock-order" : of_joins ? "join-cycle" : "wait-cycle";
	finding->advice =
		of_locks
			? "take these locks in the same order everywhere, or release one before taking the next"
		: of_joins
			? "let only one of them wait for the other's end"
			: "let one of them do its part, or give up what the other needs, before it waits; and give that wait a timeout";
}

// A server keeps its own FIFO open to wait for clients. A signal handler may write to a pipe of its
// own process.
static bool is_self_pipe(const struct knot *knot)
{
	const struct snapshot_thread *reader = knot_find_class(knot, CLASS_DATA);
	if (knot->by_class[CLASS_LOCK] || knot->by_class[CLASS_DATA] != 1 ||
	    reader->wait.kind == &wait_pipe_write)
		return false;
	return reader->wait.is_named ||
	       (!knot_find_kind(knot, &wait_child) && catches_outside_signals(reader) &&
		(reader->check.is_done || knot->certainty == CERTAINTY_POSSIBLE) &&
		!reader->process->has_dead_child);
}

static void name_cause(const struct knot *knot, struct finding *finding)
{
	const struct snapshot_thread *thread = explained_by_runtime(knot);
	if (thread) {
		finding_blame(finding, thread, thread->wait.cause);
		// A handler may feed it.
		if (is_self_pipe(knot) && takes_orders_by_signal(thread))
			finding->certainty = CERTAINTY_POSSIBLE;
		return;
	}
	if (blame_pipe(knot, finding))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(deadlocks); i++) {
		thread = deadlocks[i].find(knot, finding);
		if (thread) {
			finding_blame(finding, thread, &deadlocks[i].cause);
			return;
		}
	}
	if (!blame_waiting_holder(knot, finding))
		name_cycle(knot, finding);
}

// Where a wait has no recorded holder the knot is its whole process, idle workers and all.
static void add_involved(const struct knot *knot, struct finding *finding)
{
	scoped(map_fini) struct map awaited = { 0 };
	vec_each(thread, &knot->threads) {
		const struct wait *wait = &(*thread)->wait;
		vec_each(holder, &wait->holders)
			if (wait_class(wait) == CLASS_LOCK && !wait->holders_are_suspects)
				map_put(&awaited, (uint64_t)holder->tid, 0, 1);
	}
	vec_each(entry, &knot->threads) {
		const struct snapshot_thread *thread = *entry;
		enum wait_class class = class_in_knot(thread);
		if (class == CLASS_LOCK || class == CLASS_DATA ||
		    thread->wait.kind == &wait_child || thread->wait.kind == &wait_vfork ||
		    (!knot->is_open_ended && !thread->wait.role &&
		     thread->wait.kind != &wait_launcher) ||
		    map_get(&awaited, (uint64_t)thread->tid, 0))
			finding_add_thread(finding, thread);
	}
}

// Two threads that want two locks, with nobody else to hold them, most likely hold each other's.
static void pair_ownerless_locks(const struct knot *knot, struct finding *finding)
{
	const struct snapshot_thread *pair[2];
	size_t count = 0;
	vec_each(thread, &knot->threads)
		if (class_in_knot(*thread) == CLASS_LOCK && count++ < 2)
			pair[count - 1] = *thread;
	if (count != 2 || waits_share_object(pair[0], pair[1]) ||
	    pair[0]->process != pair[1]->process)
		return;
	for (size_t i = 0; i < 2; i++)
		if (!pair[i]->wait.holders.len)
			vec_push(&finding->guesses,
				 { pair[i]->tid,
				   { pair[i]->process->pid, .tid = pair[1 - i]->tid } });
}

// If a lock without an owner is all that a forked child waits for, it most likely came over locked.
static bool explain_inherited_lock(const struct knot *knot, struct findings *findings)
{
	const struct snapshot_thread *first = knot_find_class(knot, CLASS_LOCK);
	if (!has_one_lock(knot) || !first->wait.may_be_inherited || first->wait.holders.len)
		return false;
	struct finding *finding = finding_add(
		findings, VERDICT_ABANDONED_LOCK, "inherited-over-fork",
		knot->certainty == CERTAINTY_POSSIBLE ? CERTAINTY_POSSIBLE : CERTAINTY_LIKELY);
	finding->advice = FORK_ADVICE;
	wait_describe_object(&first->wait, &finding->summary);
	text_add(&finding->summary,
		 " was inherited over fork, and no thread of this process is left to release it");
	vec_each(thread, &knot->threads)
		if (class_in_knot(*thread) == CLASS_LOCK)
			finding_add_thread(finding, *thread);
	return true;
}

// While a main thread is free to act, its helpers' waits for each other are their normal state.
static bool is_led_by_bystander(const struct knot *knot)
{
	vec_each(thread, &knot->threads)
		if (class_in_knot(*thread) == CLASS_LOCK || (*thread)->wait.is_in_exit ||
		    ((*thread)->wait.cause && class_in_knot(*thread) != CLASS_DATA))
			return false;
	vec_each(thread, &knot->bystanders)
		if ((is_main(*thread) && !(*thread)->wait.runs_tasks) ||
		    ((*thread)->leads && ((*thread)->roams_as || !(*thread)->runner)))
			return true;
	return false;
}

// Children that read from a parent which itself waits to be woken have merely run out of work. So
// have threads that read from their own process.
static bool only_feeds_readers(const struct knot *knot)
{
	bool has_sleeping_parent = false;
	vec_each(entry, &knot->threads) {
		const struct snapshot_thread *thread = *entry;
		bool reads_own = !is_main(thread) && thread->wait.holders.len == 1 &&
				 thread->wait.holders.at[0].pid == thread->process->pid;
		const struct snapshot_thread *parent =
			snapshot_thread(knot->snapshot, reads_own ? thread->process->pid
								  : thread->process->parent_pid);
		if (class_in_knot(thread) != CLASS_DATA)
			continue;
		has_sleeping_parent = knot_has(knot, parent) &&
				      class_in_knot(parent) == CLASS_WAKE && !parent->wait.role;
		if (!has_sleeping_parent || !same_string(thread->wait.kind->direction, "read"))
			return false;
	}
	return has_sleeping_parent;
}

void explain_knot(const struct knot *knot, struct findings *findings)
{
	bool only_joins = knot->by_class[CLASS_EXIT] == knot->threads.len && !knot->bystanders.len;
	if (explain_rank_knot(knot, findings) || is_led_by_bystander(knot))
		return;
	if (!knot->by_class[CLASS_LOCK] && !only_joins &&
	    (!knot->by_class[CLASS_DATA] || only_feeds_readers(knot))) {
		explain_sleepers(knot, findings);
	} else if (!explain_inherited_lock(knot, findings) &&
		   (explained_by_runtime(knot) || !is_self_pipe(knot))) {
		struct finding *finding =
			finding_add(findings, VERDICT_DEADLOCK, NULL, knot->certainty);
		pair_ownerless_locks(knot, finding);
		add_involved(knot, finding);
		name_cause(knot, finding);
	}
}
