// glibc's locks, from 2.17 on. A release may have a later one's layout as a patch, so nothing here
// goes by the version.
#include "symbolize/runtimes/glibc/thread_block.h"

#include "symbolize/runtimes/glibc/bare_locks.h"
#include "symbolize/runtimes/glibc/calls.h"
#include "symbolize/runtimes/glibc/condition.h"
#include "symbolize/runtimes/glibc/mutex.h"
#include "symbolize/runtimes/glibc/origin.h"

// How glibc stores that an object is not shared with other processes, or is.
static uint32_t shared_flag(const struct futex *futex)
{
	return futex->is_private ? 0 : FUTEX_PRIVATE_FLAG;
}

// To 2.42 the word is the thread's id; later it is another field of the same block.
static const struct wait_kind *try_join(struct futex *futex, bool is_named)
{
	enum {
		BLOCK_BYTES = 2304,
		BLOCK_ALIGNMENT = 64
	};
	const struct memory_reader *memory = &futex->thread->process->space->source.memory;
	uint64_t block = futex->address - GLIBC_TID_OFFSET;
	if (futex->is_private)
		return NULL;
	if (futex->value == 2 && !is_glibc_control_block(memory, block))
		for (block = futex->address & -(uint64_t)BLOCK_ALIGNMENT;
		     futex->address - block < BLOCK_BYTES &&
		     !is_glibc_control_block(memory, block);)
			block -= BLOCK_ALIGNMENT;
	if (!is_glibc_control_block(memory, block))
		return NULL;
	futex_set_owner_word(futex->thread, block + GLIBC_TID_OFFSET);
	futex->thread->wait.shared = false;
	return &wait_join;
}

static const struct wait_kind *found_rwlock(struct futex *futex, int offset, bool to_read,
					    uint32_t readers)
{
	enum {
		WRITER_OFFSET = 24
	};
	futex_set_owner_word(futex->thread, futex->address - (uint64_t)offset + WRITER_OFFSET);
	futex->thread->wait.to_read = to_read;
	futex->thread->wait.readers = readers;
	return futex_found(futex, &wait_rwlock, offset);
}

// To 2.24: a lock, the readers, a word each for readers and writers to sleep on, how many of each
// do, the writer's id, and whether it is shared.
static const struct wait_kind *try_old_rwlock(struct futex *futex, bool is_named)
{
	int offset = futex->address % 8 ? 12 : 8;
	uint32_t readers = futex_word(futex, 4 - offset), writer = futex_word(futex, 24 - offset);
	bool fits = futex_word(futex, -offset) <= 2 && is_count(futex_word(futex, 8)) &&
		    is_count(readers + writer) && !(readers && writer) &&
		    futex_word(futex, 28 - offset) == shared_flag(futex) &&
		    !futex_pointer(futex, 32 - offset) && futex_word(futex, 48 - offset) <= 2;
	return fits ? found_rwlock(futex, offset, offset == 8, readers) : NULL;
}

// From 2.25: the state, the writers, a word for the phase, one for later writers, two of padding,
// the writer's id, and whether it is shared.
static const struct wait_kind *try_rwlock(struct futex *futex, bool is_named)
{
	enum {
		WRITE_PHASE = 1,
		WRITE_LOCKED = 2,
		READERS_QUEUE = 4,
		READERS_SHIFT = 3,
		PREFERS_WRITERS = 2
	};
	// Readers that queue behind a waiting writer sleep on the state itself.
	bool queues = futex->value % 8 == (WRITE_LOCKED | READERS_QUEUE) && futex->value > 8;
	int offset = queues ? 0 : futex->address % 8 ? 12 : 8;
	bool to_read = queues || (offset == 8 && futex->value == 3);
	uint32_t state = futex_word(futex, -offset), flags = futex_word(futex, 48 - offset);
	// Whoever waits has left a mark in the state, which a condition variable never has there.
	bool is_marked = state & (to_read && !queues ? WRITE_PHASE : WRITE_LOCKED);
	bool fits = futex->command == FUTEX_WAIT_BITSET &&
		    (queues ? futex->address % 8 == 0 && flags == PREFERS_WRITERS
			    : futex->value / 2 == 1 && flags <= PREFERS_WRITERS) &&
		    (is_marked || is_named) && !futex_pointer(futex, 16 - offset) &&
		    futex_word(futex, 24 - offset) < MAX_TID &&
		    futex_word(futex, 28 - offset) == !futex->is_private;
	return fits ? found_rwlock(futex, offset, to_read,
				   state & WRITE_PHASE ? 0 : state >> READERS_SHIFT)
		    : NULL;
}

// The helper that takes the mutex back after a wait has no name in a stripped library.
static const struct wait_kind *try_mutex_after_condition(struct futex *futex, bool is_named)
{
	return glibc_try_mutex(futex, false);
}

// Its value, its waiters, and whether it is shared. Before 2.21 the last two are the other way
// round.
static const struct wait_kind *try_semaphore(struct futex *futex, bool is_named)
{
	uint32_t second = futex_word(futex, 4), third = futex_word(futex, 8);
	bool is_new = futex->command == FUTEX_WAIT_BITSET && is_count(second) &&
		      third == shared_flag(futex);
	bool is_old = futex->is_private && second == FUTEX_PRIVATE_FLAG && is_count(third);
	bool fits = futex->value == 0 && futex->address % 8 == 0 && (is_new || is_old);
	return fits || is_named ? futex_found(futex, &wait_semaphore, 0) : NULL;
}

static void describe_arrivals(uint32_t arrived, uint32_t needed, struct text *out)
{
	if (arrived && arrived < needed && needed < MAX_TID)
		text_printf(out, " (%u of %u are there)", arrived, needed);
}

// From 2.23: how many have ever entered, how many had at the start of this round, how many it
// needs.
static void describe_barrier(struct thread_view *waiter, struct text *out)
{
	uint32_t words[3] = { 0 };
	view_read(waiter, waiter->wait.address, words, sizeof(words));
	describe_arrivals(words[0] - words[1], words[2], out);
}

// Before: the round, a lock, how many are missing, how many it needs.
static void describe_old_barrier(struct thread_view *waiter, struct text *out)
{
	uint32_t words[4] = { 0 };
	view_read(waiter, waiter->wait.address, words, sizeof(words));
	describe_arrivals(words[3] - words[2], words[3], out);
}

static const struct wait_kind *try_barrier(struct futex *futex, bool is_named)
{
	static const struct object_reader reader = { .describe = describe_barrier },
					  old_reader = { .describe = describe_old_barrier };
	bool is_old = futex->address % 8 == 0;
	uint32_t needed = futex_word(futex, is_old ? 12 : 4),
		 arrived = is_old ? needed - futex_word(futex, 8)
				  : futex_word(futex, -4) - futex->value;
	bool fits =
		futex->command == FUTEX_WAIT && arrived && arrived < needed && needed < MAX_TID &&
		(is_old ? futex_word(futex, 4) <= 2 && futex_word(futex, 16) == shared_flag(futex)
			: futex_word(futex, 8) == shared_flag(futex));
	if (!fits && !is_named)
		return NULL;
	futex->thread->object.reader = is_old ? &old_reader : &reader;
	return futex_found(futex, &wait_barrier, is_old ? 0 : 4);
}

static const char *const once_calls[] = { "pthread_once", "pthread_once_slow", NULL };

// The word is 1, plus 4 for each fork.
static const struct wait_kind *try_once(struct futex *futex, bool is_named)
{
	size_t depth = 0;
	bool fits = futex->command == FUTEX_WAIT && futex->is_private && futex->value % 4 == 1 &&
		    futex->value < 4096 && !*frame_function(frame_at(futex->thread, 0));
	if (is_named ? !glibc_is_called_as(futex->thread, once_calls, &depth) : !fits)
		return NULL;
	futex->thread->object = (struct wait_object){ &initialiser_reader, .depth = depth };
	return futex_found(futex, &wait_once, 0);
}

static const char *const rwlock_calls[] = {
	"pthread_rwlock_rdlock",      "pthread_rwlock_wrlock",
	"pthread_rwlock_timedrdlock", "pthread_rwlock_timedwrlock",
	"pthread_rwlock_clockrdlock", "pthread_rwlock_clockwrlock",
	"pthread_rwlock_rdlock_slow", "pthread_rwlock_wrlock_slow",
	"pthread_rwlock_unlock",      NULL,
};
static const char *const condition_calls[] = { "pthread_cond_wait", "pthread_cond_timedwait",
					       "pthread_cond_clockwait", "pthread_cond_wait_common",
					       NULL };

// Each kind of lock, with the functions that wait on it. If the thread is in one of those, only
// such kinds are tried, and are told so. Else the first whose layout fits is taken.
static const struct lock_kind {
	const struct wait_kind *(*try)(struct futex *futex, bool is_named);
	const char *const *calls;
} kinds[] = {
	{ try_join, NAMES("pthread_join", "pthread_clockjoin_ex", "pthread_timedjoin_ex") },
	{ glibc_try_mutex, glibc_mutex_calls },
	{ try_rwlock, rwlock_calls },
	{ try_mutex_after_condition, condition_calls },
	{ glibc_try_condition, condition_calls },
	{ try_old_rwlock, rwlock_calls },
	{ try_semaphore, NAMES("sem_wait", "sem_timedwait", "sem_clockwait", "new_sem_wait",
			       "new_sem_wait_slow", "new_sem_wait_slow64") },
	{ try_barrier, NAMES("pthread_barrier_wait") },
	{ try_once, once_calls },
	{ glibc_try_bare_lock, NAMES("lll_lock_wait_private") },
};

static const struct wait_kind *decode_futex(struct futex *futex)
{
	struct glibc_calls calls = glibc_calls_of(futex->thread);
	if (futex->is_from_outside_libc || !calls.len)
		return NULL;
	// One such function may call another, so the innermost counts.
	size_t depths[ARRAY_SIZE(kinds)], innermost = SIZE_MAX;
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		depths[i] = glibc_calls_find(&calls, kinds[i].calls);
		innermost = MIN(innermost, depths[i]);
	}
	const struct wait_kind *kind = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(kinds) && !kind; i++)
		if (depths[i] == innermost)
			kind = kinds[i].try(futex, innermost != SIZE_MAX);
	return kind;
}

const struct runtime glibc_runtime = { "glibc", .decode_futex = decode_futex,
				       .decode_wait = glibc_decode_given_up_mutex,
				       .origin_of = glibc_origin_of };
