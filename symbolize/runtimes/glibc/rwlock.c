#include "symbolize/runtimes/glibc/rwlock.h"

#include "symbolize/runtimes/glibc/calls.h"
#include "symbolize/runtimes/holding.h"

enum {
	WRITER_OFFSET = 24
};

static const struct wait_kind *found_rwlock(struct futex *futex, int offset, bool to_read,
					    uint32_t readers)
{
	futex_set_owner_word(futex->thread, futex->address - (uint64_t)offset + WRITER_OFFSET);
	futex->thread->wait.to_read = to_read;
	futex->thread->wait.readers = readers;
	return futex_found(futex, &wait_rwlock, offset);
}

// To 2.24: a lock, the readers, a word each for readers and writers to sleep on, how many of each
// do, the writer's id, and whether it is shared.
const struct wait_kind *glibc_try_old_rwlock(struct futex *futex, bool is_named)
{
	int offset = futex->address % 8 ? 12 : 8;
	uint32_t readers = futex_word(futex, 4 - offset), writer = futex_word(futex, 24 - offset);
	bool fits = futex_word(futex, -offset) <= 2 && is_count(futex_word(futex, 8)) &&
		    is_count(readers + writer) && !(readers && writer) &&
		    futex_word(futex, 28 - offset) == glibc_shared_flag(futex) &&
		    !futex_pointer(futex, 32 - offset) && futex_word(futex, 48 - offset) <= 2;
	return fits ? found_rwlock(futex, offset, offset == 8, readers) : NULL;
}

// From 2.25: the state, the writers, a word for the phase, one for later writers, two of padding,
// the writer's id, and whether it is shared.
const struct wait_kind *glibc_try_rwlock(struct futex *futex, bool is_named)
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

static struct lock_call call_of(const char *symbol)
{
	const char *name = glibc_bare_name(symbol);
	if (symbol_is(name, "pthread_rwlock_unlock"))
		return (struct lock_call){ .action = LOCK_RELEASED };
	return (struct lock_call){ .action = starts_with(name, "pthread_rwlock_")
						     ? LOCK_TAKEN
						     : LOCK_UNTOUCHED };
}

static bool is_taking(const struct thread_view *thread, uint64_t lock)
{
	return thread->wait.kind == &wait_rwlock && thread->wait.address == lock;
}

static bool holds_it_itself(const struct thread_view *thread)
{
	vec_each(holder, &thread->wait.holders)
		if (holder->tid == thread->tid)
			return true;
	return false;
}

// Whether no other thread is stuck in a way that would explain a read lock that stays.
static bool is_only_suspect(const struct thread_view *thread)
{
	vec_each(other, &thread->process->threads) {
		enum wait_class class = wait_class(&(*other)->wait);
		if (*other != thread && !(*other)->wait.role && class != CLASS_OUTSIDE &&
		    class != CLASS_EXIT)
			return false;
	}
	return true;
}

#define UPGRADE_ADVICE                                                                             \
	"a read lock cannot be upgraded: release it first, or take the write lock from the start"

static void blame_upgrade(struct thread_view *writer)
{
	static const struct cause seen = { "lock-taken-twice", "wants ",
					   " to write, while it still holds it to read",
					   UPGRADE_ADVICE },
				  inferred = { "lock-taken-twice", "wants ",
					       " to write, and is probably its reader itself",
					       UPGRADE_ADVICE };
	if (holds_it_itself(writer))
		writer->wait.cause = &seen;
	else if (!writer->wait.holders.len && is_only_suspect(writer))
		writer->wait.cause = &inferred;
}

// The lock only counts its readers. While they are known, they stand in for its owner.
void glibc_examine_rwlock(struct thread_view *thread)
{
	static const struct lock_family family = { NULL, call_of, is_taking };
	static const struct object_reader read_locked;
	struct wait *wait = &thread->wait;
	if (wait->kind != &wait_rwlock || wait->shared || !wait->readers ||
	    !glibc_has_frame(frame_at(thread, 0)) || futex_is_from_outside_libc(thread))
		return;
	wait->cause = NULL;
	futex_set_owner_word(thread, thread->object.address);
	if (thread->object.reader->owner(thread).tid)
		return;
	holding_find(thread, &family, thread->object.address - WRITER_OFFSET);
	if (wait->holders.len)
		thread->object.reader = &read_locked;
	// One stuck reader is enough, whatever the others do.
	if (holds_it_itself(thread)) {
		wait->holders.len = 0;
		view_add_holder(thread, thread);
	}
	if (!wait->to_read)
		blame_upgrade(thread);
}
