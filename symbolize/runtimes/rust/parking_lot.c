// A waiter sleeps on a futex of its own, near which it has noted the lock's address.
#include "symbolize/runtimes/rust/parking_lot.h"

#include "symbolize/runtimes/rust/functions.h"
#include "symbolize/runtimes/rust/ownerless.h"
#include "symbolize/runtimes/rust/words.h"

enum {
	KEY_OFFSET = -32,
	MAX_DEPTH = 8,
	PARKED = 1,
	LOCKED_WITH_WAITERS = 3, // a mutex's byte
	// In an rwlock's word.
	HAS_WAITERS = 3,
	READERS_SHIFT = 4,
};

static const struct wait_kind *found_lock(struct futex *futex, const struct wait_kind *kind,
					  uint64_t address)
{
	futex->thread->wait.address = address;
	futex->thread->object.reader = &rust_lock_reader;
	return kind;
}

static const struct wait_kind *try_rwlock(struct futex *futex, bool to_read)
{
	// A writer that waits for the readers to leave adds 1.
	uint64_t address = futex_pointer(futex, KEY_OFFSET) & ~(uint64_t)1;
	uint64_t state = word_at(futex->thread, address);
	if (!(state & HAS_WAITERS) || state >> READERS_SHIFT >= MAX_TID)
		return NULL;
	futex->thread->wait.to_read = to_read;
	futex->thread->wait.readers = (uint32_t)(state >> READERS_SHIFT);
	return found_lock(futex, &wait_rwlock, address);
}

const struct wait_kind *rust_try_parking_lot(struct futex *futex)
{
	struct thread_view *thread = futex->thread;
	uint64_t key = futex_pointer(futex, KEY_OFFSET);
	uint8_t state = 0;
	if (futex->value != PARKED || !view_read(thread, key, &state, sizeof(state)))
		return NULL;
	if (rust_find_function(thread, RUST_LOT_LOCK, MAX_DEPTH))
		return state == LOCKED_WITH_WAITERS ? found_lock(futex, &wait_mutex, key) : NULL;
	if (rust_find_function(thread, RUST_LOT_READ, MAX_DEPTH))
		return try_rwlock(futex, true);
	if (rust_find_function(thread, RUST_LOT_WRITE, MAX_DEPTH))
		return try_rwlock(futex, false);
	// While it has waiters, it points at their mutex.
	if (!rust_find_function(thread, RUST_LOT_CONDVAR, MAX_DEPTH) || !word_at(thread, key))
		return NULL;
	thread->wait.address = key;
	return &wait_condition;
}
