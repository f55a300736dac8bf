// Says what a knot in the wait graph means.
#include "sampler/collect/describe.h"
#include "symbolize/runtimes/frames.h"
#include "symbolize/runtimes/futex.h"
#include "diagnose/knot.h"
#include "symbolize/runtimes/python/waits.h"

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
			    (writer && (writer->wait.kind == WAIT_CHILD ||
					waits_share_object(writer, *reader))))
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
	if (count != 2 || waits_share_object(pair[0], pair[1]) ||
	    pair[0]->process != pair[1]->process)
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
static void explain_sleepers(const struct knot *knot, struct findings *findings)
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
							!thread_catches(thread, SIGCHLD);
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
		finding_add(findings, VERDICT_WAITING, "lost-wakeup", CERTAINTY_LIKELY);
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
static bool explain_inherited_lock(const struct knot *knot, struct targets *targets,
				   struct findings *findings)
{
	const struct thread *first = find_kind(knot, WAIT_PYTHON_LOCK);
	if (!first || !first->process->stat.has_not_execed)
		return false;
	vec_each(thread, &knot->threads)
		if (wait_class(&(*thread)->wait) == CLASS_LOCK &&
		    !waits_share_object(*thread, first))
			return false;
	struct process *parent = targets_process(targets, first->process->stat.parent_pid);
	if (parent && !python_wait_object_is_in(first, parent))
		return false;
	struct finding *finding = finding_add(findings, VERDICT_ABANDONED_LOCK,
					      "inherited-over-fork", CERTAINTY_LIKELY);
	describe_object(&first->wait, &finding->summary);
	text_add(&finding->summary,
		 " was inherited over fork, and no thread of this process is left to release it");
	vec_each(thread, &knot->threads)
		if ((*thread)->wait.kind == WAIT_PYTHON_LOCK)
			finding_add_thread(finding, *thread);
	return true;
}

void explain_knot(const struct knot *knot, struct targets *targets, struct findings *findings)
{
	bool only_sleepers = !knot->by_class[CLASS_LOCK] && !knot->by_class[CLASS_DATA] &&
			     knot->by_class[CLASS_WAKE];
	if (only_sleepers) {
		explain_sleepers(knot, findings);
	} else if (!explain_inherited_lock(knot, targets, findings) && !is_self_pipe(knot)) {
		pair_ownerless_locks(knot);
		struct finding *finding =
			finding_add(findings, VERDICT_DEADLOCK, NULL,
				    knot->certain ? CERTAINTY_PROVED : CERTAINTY_LIKELY);
		vec_each(thread, &knot->threads)
			if (is_involved(knot, *thread) ||
			    knot->by_class[CLASS_EXIT] == knot->threads.len)
				finding_add_thread(finding, *thread);
		finding->cause =
			explain_deadlock(knot, targets, finding->tids.len, &finding->summary);
	}
}
