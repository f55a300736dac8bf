#include "symbolize/runtimes/glibc/barrier.h"

#include "symbolize/runtimes/glibc/calls.h"
#include "symbolize/runtimes/parties.h"

static const struct wait_kind destroys = { "barrier-destroy", CLASS_WAKE, "destroys", "the barrier",
					   .waker = WAKER_THREAD };

struct arrivals {
	uint32_t arrived, needed;
};

// From 2.23: how many have ever entered, how many had at the start of this round, which is the
// word, and how many it needs. Before: the round, which is the word, a lock, how many are missing,
// and how many it needs.
static struct arrivals read_arrivals(const struct thread_view *waiter)
{
	uint32_t words[4] = { 0 };
	view_read(waiter, waiter->call.args[0] & -(uint64_t)8, words, sizeof(words));
	return waiter->call.args[0] % 8 ? (struct arrivals){ words[0] - words[1], words[2] }
					: (struct arrivals){ words[3] - words[2], words[3] };
}

static void describe(struct thread_view *waiter, struct text *out)
{
	struct arrivals arrivals = read_arrivals(waiter);
	parties_describe(arrivals.arrived, arrivals.needed, out);
}

static const struct object_reader reader = { .describe = describe };

const struct wait_kind *glibc_try_barrier(struct futex *futex, bool is_named)
{
	bool is_old = futex->address % 8 == 0;
	uint32_t needed = futex_word(futex, is_old ? 12 : 4),
		 arrived = is_old ? needed - futex_word(futex, 8)
				  : futex_word(futex, -4) - futex->value;
	bool fits = futex->command == FUTEX_WAIT && arrived && arrived < needed &&
		    needed < MAX_TID && (!is_old || futex_word(futex, 4) <= 2) &&
		    futex_word(futex, is_old ? 16 : 8) == glibc_shared_flag(futex);
	if (!fits && !is_named)
		return NULL;
	futex->thread->object.reader = &reader;
	return futex_found(futex, &wait_barrier, is_old ? 0 : 4);
}

// It adds to the count of those who have left, so that the last to leave resets the barrier, and
// sleeps on the count of those who have entered. Before 2.23 it fails instead.
const struct wait_kind *glibc_try_barrier_destroy(struct futex *futex, bool is_named)
{
	uint32_t needed = futex_word(futex, 8), left = futex_word(futex, 16);
	bool fits = futex->command == FUTEX_WAIT && futex->address % 8 == 0 && futex->value &&
		    is_count(needed) && futex_word(futex, 12) == glibc_shared_flag(futex) &&
		    left < INT32_MAX && is_count(INT32_MAX - left);
	return fits ? futex_found(futex, &destroys, 0) : NULL;
}

static void find_waiters(struct thread_view *destroyer)
{
	static const struct cause in_use = { "destroyed-in-use", "destroys ",
					     ", at which other threads still wait",
					     "let those threads pass it, or join them, first" };
	destroyer->wait.cause = NULL;
	destroyer->wait.certainty = CERTAINTY_LIKELY;
	vec_each(other, &destroyer->process->threads) {
		if ((*other)->wait.kind == &wait_barrier &&
		    (*other)->wait.address == destroyer->wait.address) {
			view_add_holder(destroyer, *other);
			destroyer->wait.cause = &in_use;
		}
	}
}

// Nobody may come to a barrier that is being destroyed.
static bool find_destroyer(struct thread_view *waiter)
{
	if (waiter->call.args[0] == waiter->wait.address ||
	    !parties_asleep_on(waiter->process, waiter->wait.address))
		return false;
	waiter->wait.certainty = CERTAINTY_LIKELY;
	vec_each(other, &waiter->process->threads)
		if ((*other)->wait.kind == &destroys &&
		    (*other)->wait.address == waiter->wait.address)
			view_add_holder(waiter, *other);
	return true;
}

void glibc_examine_barrier(struct thread_view *thread)
{
	if (thread->wait.kind == &destroys)
		find_waiters(thread);
	if (thread->object.reader != &reader)
		return;
	struct arrivals arrivals = read_arrivals(thread);
	thread->wait.cause = NULL;
	if (!find_destroyer(thread) && arrivals.arrived < arrivals.needed)
		parties_blame_missing(thread, arrivals.needed - arrivals.arrived, arrivals.needed);
}
