#include "symbolize/runtimes/rust/ownerless.h"

#include "symbolize/runtimes/rust/channels.h"
#include "symbolize/runtimes/rust/functions.h"
#include "symbolize/runtimes/rust/reach.h"

enum {
	MAX_THREADS = 256 // several steps take each pair
};

const struct object_reader rust_lock_reader;

// A Mutex that only gives workers their turn at a Receiver. An idle one waits like this too.
static const struct wait_kind turn = { "mutex", CLASS_WAKE, "wants", "the mutex",
				       .is_named_alone = true };

#define DROP_THE_GUARD                                                                             \
	"drop the guard first: one made in the head of a match, if let or while let lives to its end"

static const struct cause
	sender_kept = { "sender-not-dropped", "waits for a message on ",
			", whose Senders all belong to it or to threads that are stuck with it",
			"see whether a sender panicked or returned without sending; recv() ends only when every Sender is gone, so drop the original too" },
	workers_idle = { "sender-not-dropped", "waits for a message on ",
			 ", but the workers that have its Senders all wait for work",
			 "see which job was never sent or never answered; if all are done, close the workers' channel, so that they drop their Senders" },
	never_received = { "undrained-channel", "waits to send on ",
			   ", whose Receiver belongs to it or to a thread that is stuck with it",
			   "receive before joining the senders or sending more, or use an unbounded channel" },
	taken_twice = { "lock-taken-twice", "wants ", ", which it holds already", DROP_THE_GUARD },
	guard_kept = { "lock-taken-twice", "wants ",
		       ", whose guard is still alive in it or in a thread that is stuck with it",
		       DROP_THE_GUARD };

static bool is_at_channel(const struct thread_view *thread)
{
	return thread->wait.kind == &rust_receive || thread->wait.kind == &rust_send;
}

static bool is_at_lock(const struct thread_view *thread)
{
	return thread->object.reader == &rust_lock_reader;
}

static struct thread_view *thread_by_id(const struct process_view *process, int tid)
{
	vec_each(thread, &process->threads)
		if ((*thread)->tid == tid)
			return *thread;
	return NULL;
}

// The workers of a pool share a Mutex<Receiver>. The one that has it waits on the channel.
static struct thread_view *receiver_ahead(const struct thread_view *thread)
{
	uint64_t words[3];
	if (!is_at_lock(thread) || thread->wait.kind == &wait_rwlock ||
	    !view_read(thread, thread->wait.address, words, sizeof(words)))
		return NULL;
	vec_each(other, &thread->process->threads)
		if ((*other)->wait.kind == &rust_receive && (*other)->wait.address == words[2])
			return *other;
	return NULL;
}

static bool is_awaited(const struct thread_view *thread)
{
	if (thread->is_main)
		return true;
	vec_each(other, &thread->process->threads) {
		if (wait_class(&(*other)->wait) != CLASS_EXIT)
			continue;
		vec_each(holder, &(*other)->wait.holders) {
			const struct thread_view *joined =
				thread_by_id(thread->process, holder->tid);
			if (joined && (joined == thread || receiver_ahead(joined) == thread))
				return true;
		}
	}
	return false;
}

// Whether the thread, and all who could end its wait, and so on, only wait for each other. A lock
// other than the one that `first` wants has a story of its own.
static bool is_shut_in(const struct thread_view *thread, const struct thread_view *first,
		       struct ids *met)
{
	if (!thread || !thread->wait.kind ||
	    (thread != first && thread->wait.timeout_ns != FOREVER))
		return false;
	if (ids_contain(met, thread->tid))
		return true;
	vec_push(met, thread->tid);
	const struct thread_view *ahead = receiver_ahead(thread);
	if (ahead)
		return is_shut_in(ahead, first, met);
	bool is_shut = true;
	if (wait_class(&thread->wait) == CLASS_EXIT) {
		vec_each(holder, &thread->wait.holders)
			is_shut = is_shut && is_shut_in(thread_by_id(thread->process, holder->tid),
							first, met);
		return is_shut && thread->wait.holders.len;
	}
	if (is_at_lock(first) ? thread->wait.address != first->wait.address
			      : !is_at_channel(thread))
		return false;
	// The search knows how far a block goes only if glibc's malloc has made it.
	if (!reach_is_known(thread) ||
	    (is_at_channel(thread) &&
	     (reach_is_global(thread) || !block_size_at(thread, thread->wait.address))))
		return false;
	vec_each(other, &thread->process->threads)
		is_shut = is_shut &&
			  (!reach_is_from(thread, *other) || is_shut_in(*other, first, met));
	return is_shut;
}

// Those that may have it and are not stuck. They are only suspects, since a new thread's stack may
// have pointers of an earlier one. Returns whether there are any.
static bool add_active_holders(struct thread_view *thread)
{
	thread->wait.certainty = CERTAINTY_LIKELY;
	vec_each(other, &thread->process->threads)
		if (reach_is_from(thread, *other) &&
		    (!(*other)->wait.kind || wait_class(&(*other)->wait) == CLASS_OUTSIDE))
			view_add_holder(thread, *other);
	thread->wait.holders_are_suspects = thread->wait.holders.len;
	return thread->wait.holders.len;
}

// A test waits on a channel of its own, say, while the main thread waits for its result on another.
static bool is_stuck_apart(const struct thread_view *thread, const struct thread_view *main)
{
	scoped_vec struct ids met = { 0 };
	return is_at_channel(thread) && thread->wait.timeout_ns == FOREVER &&
	       is_shut_in(thread, thread, &met) && !ids_contain(&met, main->tid);
}

static bool holds_up_main(const struct thread_view *thread)
{
	const struct thread_view *main = thread_by_id(thread->process, thread->process->pid);
	return main && is_at_channel(main) && reach_is_from(main, thread) &&
	       is_stuck_apart(thread, main);
}

static bool is_held_up(const struct thread_view *thread)
{
	vec_each(other, &thread->process->threads)
		if (thread->is_main && holds_up_main(*other))
			return true;
	return false;
}

static bool has_idle_workers(const struct thread_view *thread, const struct ids *met)
{
	vec_each(other, &thread->process->threads)
		if (*other != thread && (*other)->wait.kind == &rust_receive &&
		    ids_contain(met, (*other)->tid) && !is_awaited(*other))
			return true;
	return false;
}

static void examine_channel(struct thread_view *thread)
{
	bool receives = thread->wait.kind == &rust_receive;
	scoped_vec struct ids met = { 0 };
	if (!is_awaited(thread) && !holds_up_main(thread))
		thread->wait.role = receives ? ROLE_WORKER : ROLE_UNKNOWN;
	else if (thread->wait.timeout_ns != FOREVER || is_held_up(thread))
		return;
	else if (is_shut_in(thread, thread, &met) || add_active_holders(thread))
		thread->wait.cause = !receives			      ? &never_received
				     : has_idle_workers(thread, &met) ? &workers_idle
								      : &sender_kept;
}

static void examine_lock(struct thread_view *thread)
{
	const struct thread_view *ahead = receiver_ahead(thread);
	scoped_vec struct ids met = { 0 };
	if (ahead) {
		view_add_holder(thread, ahead);
		thread->wait.kind = &turn;
		thread->wait.certainty = CERTAINTY_LIKELY;
		if (!is_awaited(thread) || !is_shut_in(ahead, ahead, &met))
			thread->wait.role = ROLE_WORKER;
		return;
	}
	// A Rust program runs next to nothing of its own between fork and exec.
	thread->wait.may_be_inherited = thread->process->is_forked && thread->process->parent;
	// The judge knows a reader behind a writer.
	if ((thread->wait.to_read && thread->wait.readers) || thread->wait.timeout_ns != FOREVER ||
	    !is_shut_in(thread, thread, &met))
		return;
	// Optimised code keeps no pointer to a static that it has locked.
	bool is_anyones = rust_is_static(thread, thread->wait.address) || reach_is_global(thread);
	vec_each(other, &thread->process->threads) {
		const struct wait *wait = &(*other)->wait;
		bool is_stuck = wait->in_memory && wait->timeout_ns == FOREVER;
		if ((wait->to_read && wait->readers) ||
		    (is_anyones && is_stuck && wait_class(wait) != CLASS_EXIT &&
		     !ids_contain(&met, (*other)->tid)))
			return;
	}
	thread->wait.cause = met.len == 1 && !(is_anyones && thread->process->threads.len > 1)
				     ? &taken_twice
				     : &guard_kept;
}

void rust_examine_ownerless(struct thread_view *thread)
{
	if (!is_at_channel(thread) && !is_at_lock(thread))
		return;
	if (thread->wait.kind == &turn)
		thread->wait.kind = &wait_mutex;
	thread->wait.cause = NULL;
	thread->wait.role = ROLE_UNKNOWN;
	thread->wait.holders.len = 0;
	thread->wait.holders_are_suspects = false;
	if (thread->process->threads.len > MAX_THREADS)
		thread->wait.role = thread->wait.kind == &rust_receive && !thread->is_main
					    ? ROLE_WORKER
					    : ROLE_UNKNOWN;
	else if (is_at_channel(thread))
		examine_channel(thread);
	else
		examine_lock(thread);
}
