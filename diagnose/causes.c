#include "diagnose/causes.h"

#include "diagnose/pipes.h"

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

static const struct snapshot_thread *locker_in_handler(const struct knot *knot,
						       const struct finding *finding)
{
	const struct snapshot_thread *thread = lone_locker(knot, finding);
	return thread && thread->is_in_handler ? thread : NULL;
}

static const struct snapshot_thread *second_locker(const struct knot *knot,
						   const struct finding *finding)
{
	const struct snapshot_thread *thread = lone_locker(knot, finding);
	return thread && (thread->wait.holders.len || !knot->by_class[CLASS_WAKE]) ? thread : NULL;
}

static const struct snapshot_thread *lone_waiter(const struct knot *knot,
						 const struct finding *finding)
{
	return finding->tids.len == 1 ? knot_find_class(knot, CLASS_DATA) ?: knot->threads.at[0]
				      : NULL;
}

// The first that finds a thread is the cause. Its sentence is "thread N", `before`, the object that
// the thread waits for, and `after`.
static const struct {
	const char *cause;
	const struct snapshot_thread *(*find)(const struct knot *, const struct finding *);
	const char *before, *after;
} deadlocks[] = {
	{ "recursive-read", reader_behind_writer, "queues behind a writer for ",
	  ", which it probably holds for reading already" },
	{ "signal-handler", locker_in_handler, "is in a signal handler and wants ",
	  ", which the code that it interrupted holds" },
	{ "lock-taken-twice", second_locker, "wants ", ", which it holds already" },
	{ "wait-cycle", lone_locker, "wants ",
	  ", and no thread that could release it will ever run" },
	{ "wait-cycle", lone_waiter, "waits for ",
	  ", which only its own stuck process could serve" },
};

static void name_cause(const struct knot *knot, struct finding *finding)
{
	if (blame_pipe(knot, finding))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(deadlocks); i++) {
		const struct snapshot_thread *thread = deadlocks[i].find(knot, finding);
		if (thread) {
			finding->cause = deadlocks[i].cause;
			finding_say(finding, thread, deadlocks[i].before, deadlocks[i].after);
			return;
		}
	}
	size_t involved = finding->tids.len;
	text_printf(&finding->summary, "%zu threads wait for each other", involved);
	finding->cause = knot->by_class[CLASS_LOCK] == involved	  ? "lock-order"
			 : knot->by_class[CLASS_EXIT] == involved ? "join-cycle"
								  : "wait-cycle";
}

// Where a wait has no recorded holder the knot is its whole process, idle workers and all.
static bool is_involved(const struct knot *knot, const struct snapshot_thread *thread)
{
	enum wait_class class = wait_class(&thread->wait);
	if (class == CLASS_LOCK || class == CLASS_DATA || thread->wait.kind == &wait_child ||
	    thread->wait.kind == &wait_vfork || knot->by_class[CLASS_EXIT] == knot->threads.len)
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
static void pair_ownerless_locks(const struct knot *knot, struct finding *finding)
{
	const struct snapshot_thread *pair[2];
	size_t count = 0;
	vec_each(thread, &knot->threads)
		if (wait_class(&(*thread)->wait) == CLASS_LOCK && count++ < 2)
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

// A handler may post a semaphore or unpark a thread, but INT is seldom used for more.
static bool needs_a_thread(const struct snapshot_thread *thread)
{
	enum waker waker = thread->wait.kind->waker;
	if (waker == WAKER_THREAD_OR_HANDLER)
		return !catches_outside_signals(thread);
	return waker == WAKER_THREAD && !takes_orders_by_signal(thread) &&
	       !catches(thread, SIGCHLD);
}

// Nothing is held, so this may be an idle pool. It is a finding only with a sign that it is not.
static void explain_sleepers(const struct knot *knot, struct findings *findings)
{
	const struct snapshot_thread *sleeper = NULL;
	const char *reason = NULL;
	size_t never_idle = 0;
	vec_each(thread, &knot->threads)
		never_idle += (*thread)->wait.kind->is_never_idle;
	vec_each(entry, &knot->threads) {
		const struct snapshot_thread *thread = *entry;
		const struct wait_kind *kind = thread->wait.kind;
		bool is_alone =
			knot->by_class[CLASS_WAKE] == (kind->is_never_idle ? never_idle : 1);
		if (kind == &wait_futex && (thread->check.word_changed || !thread->check.is_done))
			reason = ", whose value has changed, but nobody woke it";
		else if (is_alone && needs_a_thread(thread))
			reason = ", and no thread is left that could wake it";
		else
			continue;
		sleeper = thread;
	}
	if (sleeper)
		finding_say(finding_add(findings, VERDICT_WAITING, "lost-wakeup", CERTAINTY_LIKELY),
			    sleeper, "sleeps on ", reason);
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
		reader->check.is_done && !reader->process->has_dead_child);
}

// If a lock without an owner is all that a forked child waits for, it most likely came over locked.
static bool explain_inherited_lock(const struct knot *knot, struct findings *findings)
{
	const struct snapshot_thread *first = knot_find_class(knot, CLASS_LOCK);
	if (!first || !first->wait.may_be_inherited)
		return false;
	vec_each(thread, &knot->threads)
		if (wait_class(&(*thread)->wait) == CLASS_LOCK &&
		    !waits_share_object(*thread, first))
			return false;
	struct finding *finding = finding_add(findings, VERDICT_ABANDONED_LOCK,
					      "inherited-over-fork", CERTAINTY_LIKELY);
	wait_describe_object(&first->wait, &finding->summary);
	text_add(&finding->summary,
		 " was inherited over fork, and no thread of this process is left to release it");
	vec_each(thread, &knot->threads)
		if (wait_class(&(*thread)->wait) == CLASS_LOCK)
			finding_add_thread(finding, *thread);
	return true;
}

void explain_knot(const struct knot *knot, struct findings *findings)
{
	if (!knot->by_class[CLASS_LOCK] && !knot->by_class[CLASS_DATA] &&
	    knot->by_class[CLASS_WAKE]) {
		explain_sleepers(knot, findings);
	} else if (!explain_inherited_lock(knot, findings) && !is_self_pipe(knot)) {
		struct finding *finding =
			finding_add(findings, VERDICT_DEADLOCK, NULL,
				    knot->certain ? CERTAINTY_PROVED : CERTAINTY_LIKELY);
		pair_ownerless_locks(knot, finding);
		vec_each(thread, &knot->threads)
			if (is_involved(knot, *thread))
				finding_add_thread(finding, *thread);
		name_cause(knot, finding);
	}
}
