// glibc's locks, from 2.17 on. A release may have a later one's layout as a patch, so nothing here
// goes by the version.
#include "symbolize/runtimes/glibc/thread_block.h"

#include "symbolize/runtimes/glibc/bare_locks.h"
#include "symbolize/runtimes/glibc/barrier.h"
#include "symbolize/runtimes/glibc/calls.h"
#include "symbolize/runtimes/glibc/condition.h"
#include "symbolize/runtimes/glibc/exit.h"
#include "symbolize/runtimes/glibc/internal_locks.h"
#include "symbolize/runtimes/glibc/mutex.h"
#include "symbolize/runtimes/glibc/origin.h"
#include "symbolize/runtimes/glibc/rwlock.h"
#include "symbolize/runtimes/glibc/threads.h"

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
		      third == glibc_shared_flag(futex);
	bool is_old = futex->is_private && second == FUTEX_PRIVATE_FLAG && is_count(third);
	bool fits = futex->value == 0 && futex->address % 8 == 0 && (is_new || is_old);
	return fits || is_named ? futex_found(futex, &wait_semaphore, 0) : NULL;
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
	{ glibc_try_rwlock, rwlock_calls },
	{ try_mutex_after_condition, condition_calls },
	{ glibc_try_condition, condition_calls },
	{ glibc_try_old_rwlock, rwlock_calls },
	{ try_semaphore, NAMES("sem_wait", "sem_timedwait", "sem_clockwait", "new_sem_wait",
			       "new_sem_wait_slow", "new_sem_wait_slow64") },
	{ glibc_try_barrier, NAMES("pthread_barrier_wait") },
	{ glibc_try_barrier_destroy, NAMES("pthread_barrier_destroy") },
	{ glibc_try_condition_destroy, NAMES("pthread_cond_destroy") },
	{ glibc_try_condition_signal, NAMES("pthread_cond_signal", "pthread_cond_broadcast") },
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

static void examine(struct thread_view *thread)
{
	thread->wait.is_in_exit |= glibc_is_in_exit(thread);
	glibc_examine_thread(thread);
	glibc_examine_condition(thread);
	glibc_examine_barrier(thread);
	glibc_examine_rwlock(thread);
	glibc_examine_internal_lock(thread);
}

static const struct frame_reader frames = { .add = glibc_add_exit_handler };

const struct runtime glibc_runtime = { "glibc",
				       .decode_futex = decode_futex,
				       .decode_wait = glibc_decode_given_up_mutex,
				       .examine = examine,
				       .frames = &frames,
				       .origin_of = glibc_origin_of };
