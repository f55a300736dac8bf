#include "symbolize/runtimes/glibc/condition.h"

#include "symbolize/runtimes/glibc/calls.h"
#include "symbolize/runtimes/parties.h"

// clang-format off
static const struct wait_kind
	destroys = { "condition-destroy", CLASS_WAKE, "destroys", "the condition variable", .waker = WAKER_THREAD },
	signals = { "condition-signal", CLASS_WAKE, "signals", "the condition variable", .waker = WAKER_THREAD };
// clang-format on

// Each is the offset of the word. The later two have a second word after it.
enum layout {
	LAYOUT_UNKNOWN,
	LAYOUT_TO_2_24 = 4,
	LAYOUT_FROM_2_25 = 40,
	LAYOUT_FROM_2_41 = 32, // and in patched releases
};

// A lock, the word, counts of the waiters that have come, been signalled and woken, their mutex,
// and how many there are now, times 2.
static bool fits_oldest(const struct futex *futex)
{
	uint64_t came = futex_pointer(futex, 4), signalled = futex_pointer(futex, 12);
	return futex_word(futex, 0) == (uint32_t)(came + signalled) && futex->address % 8 == 4 &&
	       futex_word(futex, -4) <= 2 && came && came < (uint64_t)1 << 40 &&
	       signalled <= came && futex_pointer(futex, 20) <= signalled &&
	       futex_pointer(futex, 28) >= PAGE_BYTES && is_count(futex_word(futex, 36) / 2);
}

// Two counters come first: of the waiters that have ever come, times 2, and of those served. A
// count of those that wait now, times 8, comes just before the words. The layout of 2.25 also
// counts who sleeps on each word, times 2.
static bool fits_later(const struct futex *futex, enum layout layout)
{
	int second = futex->address % 8 ? 4 : 0, offset = (int)layout + second;
	uint32_t waiters = futex_word(futex, -4 - second) >> 3,
		 sleepers = futex_word(futex, -24) / 2;
	uint64_t came = futex_pointer(futex, -offset), served = futex_pointer(futex, 8 - offset);
	return (layout == LAYOUT_FROM_2_25 ? futex->value == 0 && sleepers && sleepers <= waiters
					   : futex->command == FUTEX_WAIT_BITSET) &&
	       is_count(waiters) && came / 2 >= waiters && came < (uint64_t)1 << 40 &&
	       served <= came;
}

static enum layout layout_by_memory(const struct futex *futex)
{
	return fits_oldest(futex)		     ? LAYOUT_TO_2_24
	       : fits_later(futex, LAYOUT_FROM_2_25) ? LAYOUT_FROM_2_25
	       : fits_later(futex, LAYOUT_FROM_2_41) ? LAYOUT_FROM_2_41
						     : LAYOUT_UNKNOWN;
}

static enum layout *known_layout(const struct process_view *process)
{
	static const struct part part = { .size = sizeof(enum layout) };
	return part_of(&process->parts, &part);
}

// A busy variable has changed by the time that it is read, and may then fit no layout, or a wrong
// one. So a process keeps the first that fits a thread which is known to be in a wait. Until then,
// the word stands for the variable.
const struct wait_kind *glibc_try_condition(struct futex *futex, bool is_named)
{
	enum layout *known = known_layout(futex->thread->process);
	enum layout layout = layout_by_memory(futex);
	bool is_on_lock =
		futex->command == FUTEX_WAIT && futex->value == 2 && futex->address % 8 == 0;
	if (is_named ? is_on_lock : !layout || (*known && layout != *known))
		return NULL;
	// One of 2.25 whose waiter has just been woken fits the latest, but that waiter slept on 0.
	if (is_named && !*known && (layout != LAYOUT_FROM_2_41 || futex->value))
		*known = layout;
	layout = *known ?: layout;
	int second = layout > LAYOUT_TO_2_24 && futex->address % 8 ? 4 : 0;
	return futex_found(futex, &wait_condition, (int)layout + second);
}

// In the later layouts, the count of waiters has flags in its low bits.
enum {
	IS_SHARED = 1,
	IS_DOOMED = 4,
	WAITERS_SHIFT = 3,
	WAITERS_BEFORE_WORDS = 4,
};

static bool has_counters_at(const struct futex *futex, int offset, uint32_t waiters)
{
	uint64_t came = futex_pointer(futex, -offset), served = futex_pointer(futex, 8 - offset);
	return is_count(waiters) && came / 2 >= waiters && came < (uint64_t)1 << 40 &&
	       served <= came;
}

// From 2.25 it sleeps on the count until every waiter has left. `object.address` is the count's.
const struct wait_kind *glibc_try_condition_destroy(struct futex *futex, bool is_named)
{
	uint32_t waiters = futex->value >> WAITERS_SHIFT;
	if (futex->command != FUTEX_WAIT || futex->address % 8 != 4 ||
	    !(futex->value & IS_DOOMED) || !(futex->value & IS_SHARED) != futex->is_private)
		return NULL;
	enum layout layout = *known_layout(futex->thread->process);
	if (!layout)
		layout = has_counters_at(futex, LAYOUT_FROM_2_41 - WAITERS_BEFORE_WORDS, waiters)
				 ? LAYOUT_FROM_2_41
				 : LAYOUT_FROM_2_25;
	int offset = (int)layout - WAITERS_BEFORE_WORDS;
	if (!has_counters_at(futex, offset, waiters))
		return NULL;
	futex->thread->object.address = futex->address;
	return futex_found(futex, &destroys, offset);
}

// In the layout of 2.25, a signal may have to wait until those who got earlier ones have woken. It
// sleeps on their count, times 2 and plus 1.
const struct wait_kind *glibc_try_condition_signal(struct futex *futex, bool is_named)
{
	enum {
		SLEEPERS_OFFSET = 16
	};
	int offset = SLEEPERS_OFFSET + (futex->address % 8 ? 4 : 0),
	    to_count = LAYOUT_FROM_2_25 - WAITERS_BEFORE_WORDS - offset;
	uint32_t waiters = futex_word(futex, to_count) >> WAITERS_SHIFT;
	if (!is_named || futex->value % 2 == 0 || !is_count(futex->value / 2) ||
	    futex->value / 2 > waiters || !has_counters_at(futex, offset, waiters))
		return NULL;
	futex->thread->object.address = futex->address + (uint64_t)to_count;
	return futex_found(futex, &signals, offset);
}

static bool sleeps_on(const struct thread_view *thread, uint64_t count_address)
{
	uint64_t distance = thread->call.args[0] - count_address;
	return thread->wait.kind == &wait_condition && (distance == 4 || distance == 8);
}

static uint32_t count_sleepers(const struct process_view *process, uint64_t count_address)
{
	return parties_asleep_on(process, count_address + 4) +
	       parties_asleep_on(process, count_address + 8);
}

// A waiter that is not asleep on the variable is on its way in or out, or in a signal handler.
static bool may_have_other_waiter(const struct thread_view *thread)
{
	vec_each(other, &thread->process->threads)
		if (*other != thread && (!(*other)->wait.kind || frames_find_signal(*other) >= 0))
			return true;
	return false;
}

static bool counts_ghosts(const struct thread_view *thread, uint64_t count_address)
{
	uint32_t count = 0;
	return thread->process->is_forked &&
	       view_read(thread, count_address, &count, sizeof(count)) && !(count & IS_SHARED) &&
	       count >> WAITERS_SHIFT > count_sleepers(thread->process, count_address) &&
	       !may_have_other_waiter(thread);
}

static void examine_user(struct thread_view *thread)
{
	static const struct cause in_use = {
		"destroyed-in-use", "destroys ", ", on which other threads still wait",
		"tell those threads to stop, wake them and join them first; or never destroy it"
	};
	struct wait *wait = &thread->wait;
	bool has_ghosts = counts_ghosts(thread, thread->object.address);
	wait->certainty = CERTAINTY_LIKELY;
	wait->owner_fate = has_ghosts	  ? OWNER_LEFT_BY_FORK
			   : wait->shared ? wait->owner_fate
					  : OWNER_PRESENT;
	wait->cause = has_ghosts ? &cause_left_by_fork : NULL;
	if (has_ghosts || wait->kind != &destroys)
		return;
	vec_each(other, &thread->process->threads) {
		if (sleeps_on(*other, thread->object.address)) {
			view_add_holder(thread, *other);
			wait->cause = &in_use;
		}
	}
}

// Nobody may signal a variable that is being destroyed, so that was its destroyer's to do.
static void find_destroyer(struct thread_view *waiter)
{
	uint64_t count_address = (waiter->call.args[0] & -(uint64_t)8) - WAITERS_BEFORE_WORDS;
	if (!parties_asleep_on(waiter->process, count_address))
		return;
	waiter->wait.certainty = CERTAINTY_LIKELY;
	vec_each(other, &waiter->process->threads)
		if ((*other)->wait.kind == &destroys && (*other)->object.address == count_address)
			view_add_holder(waiter, *other);
}

// Whether the child has signalled its copy of the variable that a thread of the parent waits on.
static bool has_signalled_ghost(const struct thread_view *child, const struct thread_view *original)
{
	uint64_t words = original->call.args[0] & -(uint64_t)8, ours, theirs;
	return original->wait.kind == &wait_condition && !original->wait.shared &&
	       view_read(child, words, &ours, sizeof(ours)) &&
	       view_read(original, words, &theirs, sizeof(theirs)) && ours != theirs &&
	       counts_ghosts(child, words - WAITERS_BEFORE_WORDS);
}

bool glibc_counts_on_parent(const struct thread_view *thread)
{
	const struct process_view *process = thread->process, *parent = process->parent;
	if (!thread->is_main || !process->is_forked || !parent || thread->wait.shared)
		return false;
	if (process->threads.len == 1 && parent->threads.len > 1 &&
	    thread->wait.timeout_ns == FOREVER)
		return true;
	vec_each(original, &parent->threads)
		if (has_signalled_ghost(thread, *original))
			return true;
	return false;
}

void glibc_examine_condition(struct thread_view *thread)
{
	struct wait *wait = &thread->wait;
	if (wait->kind == &destroys || wait->kind == &signals)
		examine_user(thread);
	if (wait->kind != &wait_condition || !glibc_has_frame(frame_at(thread, 0)))
		return;
	find_destroyer(thread);
	wait->cause = glibc_counts_on_parent(thread) ? &cause_left_by_fork : NULL;
}
