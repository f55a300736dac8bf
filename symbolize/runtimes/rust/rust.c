// Rust's standard library, from 1.62 on, when it took to futexes. Its layouts alone say too little,
// so a wait is known by the function that makes the call.
#include "symbolize/names/crate_path.h"
#include "symbolize/runtimes/parties.h"
#include "symbolize/runtimes/rust/channels.h"
#include "symbolize/runtimes/rust/functions.h"
#include "symbolize/runtimes/rust/once.h"
#include "symbolize/runtimes/rust/ownerless.h"
#include "symbolize/runtimes/rust/parking_lot.h"
#include "symbolize/runtimes/rust/scope.h"
#include "symbolize/runtimes/rust/streams.h"
#include "symbolize/runtimes/rust/threads.h"

static const struct wait_kind park = { "park", CLASS_WAKE, "is parked on", "a channel or the like",
				       .waker = WAKER_THREAD_OR_HANDLER };

static const struct wait_kind timer = { "sleep", CLASS_OUTSIDE, "waits for",
					.noun = "its runtime's next timer" };

static const struct wait_kind *found_mutex(struct futex *futex)
{
	futex->thread->object.reader = &rust_lock_reader;
	return futex_found(futex, &wait_mutex, 0);
}

static const struct wait_kind *found_rwlock(struct futex *futex, bool to_read)
{
	enum {
		WRITE_LOCKED = 0x3fffffff
	};
	int offset = to_read ? 0 : 4;
	uint32_t readers = futex_word(futex, -offset) & WRITE_LOCKED;
	futex->thread->wait.to_read = to_read;
	futex->thread->wait.readers = readers == WRITE_LOCKED ? 0 : readers;
	futex->thread->object.reader = &rust_lock_reader;
	return futex_found(futex, &wait_rwlock, offset);
}

// A mutex; how many are there, and the round; how many it needs; and the condition variable.
enum {
	BARRIER_ARRIVED = 8,
	BARRIER_ROUND = 16,
	BARRIER_NEEDED = 24,
	BARRIER_WORD = 32,
};

static void describe_barrier(struct thread_view *waiter, struct text *out)
{
	parties_describe((uint32_t)word_at(waiter, waiter->wait.address + BARRIER_ARRIVED),
			 (uint32_t)word_at(waiter, waiter->wait.address + BARRIER_NEEDED), out);
}

static const struct object_reader barrier_reader = { .describe = describe_barrier };

static void examine_barrier(struct thread_view *thread)
{
	uint32_t arrived = (uint32_t)word_at(thread, thread->wait.address + BARRIER_ARRIVED),
		 needed = (uint32_t)word_at(thread, thread->wait.address + BARRIER_NEEDED);
	parties_blame_missing(thread, arrived < needed ? needed - arrived : 0, needed);
}

static const struct wait_kind *found_condvar(struct futex *futex, size_t depth)
{
	uint64_t arrived = futex_pointer(futex, BARRIER_ARRIVED - BARRIER_WORD),
		 needed = futex_pointer(futex, BARRIER_NEEDED - BARRIER_WORD);
	if (!arrived || arrived >= needed || !is_count(needed) ||
	    futex_word(futex, BARRIER_ROUND - BARRIER_WORD) != futex->value ||
	    !rust_find_function(futex->thread, RUST_BARRIER, depth + 3))
		return futex_found(futex, &wait_condition, 0);
	futex->thread->object.reader = &barrier_reader;
	return futex_found(futex, &wait_barrier, BARRIER_WORD);
}

static const struct wait_kind *found_parker(struct futex *futex)
{
	scoped_vec struct words pointers = { 0 };
	words_near_top(futex->thread, &pointers);
	return rust_try_old_once(futex, &pointers)
		       ?: rust_try_scope(futex, &pointers)
		       ?: rust_try_channel(futex, &pointers)
		       ?: &park;
}

static const struct wait_kind *decode_futex(struct futex *futex)
{
	enum {
		CONTENDED = 2
	};
	struct thread_view *thread = futex->thread;
	if (!futex->is_from_outside_libc || !futex->is_private ||
	    !rust_is_in_module(frame_at(thread, 1).module))
		return NULL;
	if (futex->command != FUTEX_WAIT_BITSET)
		return futex->command == FUTEX_WAIT ? rust_try_parking_lot(futex) : NULL;
	if (futex->value == UINT32_MAX)
		return found_parker(futex);
	size_t depth = rust_function_at(thread, 1) == RUST_FUTEX_WAIT ? 2 : 1;
	switch (rust_function_at(thread, depth)) {
	case RUST_LOCK:
		return futex->value == CONTENDED ? rust_try_stream(futex) ?: found_mutex(futex)
						 : NULL;
	case RUST_READ:
		return found_rwlock(futex, true);
	case RUST_WRITE:
		return found_rwlock(futex, false);
	case RUST_CONDVAR:
	case RUST_BARRIER:
		return found_condvar(futex, depth);
	case RUST_INLINED_WAIT:
	case RUST_POOL_SLEEP:
	case RUST_TOKIO_PARK:
		return futex->value == CONTENDED ? NULL : found_condvar(futex, depth);
	case RUST_ONCE:
		return rust_found_once(futex, depth, futex->address);
	default:
		return NULL;
	}
}

// A timeout there is tokio's next timer. However far off, it may wake any task.
static void examine_executor(struct thread_view *thread)
{
	enum {
		MAX_DEPTH = 10
	};
	struct wait *wait = &thread->wait;
	if (wait->kind != &wait_condition && wait->kind != &wait_futex)
		return;
	bool is_in_pool = rust_find_function(thread, RUST_POOL_SLEEP, MAX_DEPTH);
	int64_t timeout_ns = wait->timeout_ns;
	if (timeout_ns == FOREVER) {
		wait->role = is_in_pool && !thread->is_main ? ROLE_WORKER : wait->role;
	} else if (is_in_pool || rust_find_function(thread, RUST_TOKIO_PARK, MAX_DEPTH)) {
		view_set_wait(thread, &timer);
		wait->timeout_ns = timeout_ns;
	}
}

static void examine(struct thread_view *thread)
{
	examine_executor(thread);
	if (thread->object.reader == &barrier_reader)
		examine_barrier(thread);
	rust_examine_stream(thread);
	rust_examine_once(thread);
	rust_examine_scope(thread);
	rust_examine_ownerless(thread);
}

static enum code_origin origin_of(const struct stored_frame *frame)
{
	// A C++ program may have a namespace `core`, but its names have their parameters.
	bool has_only_name = !*frame->file && !strchr(frame->function, '(');
	bool is_library = starts_with(frame->module_name, "libstd-") ||
			  symbol_has_prefix_among(frame->file,
						  NAMES("/rustc/", "/usr/src/rustc", "/build/rustc",
							"library/std/src/", "library/core/src/",
							"library/alloc/src/")) ||
			  strstr(frame->file, "/lib/rustlib/src/rust/library/") ||
			  (has_only_name &&
			   symbol_has_prefix_among(frame->function,
						   NAMES("std::", "<std::", "core::", "<core::",
							 "alloc::", "<alloc::", "__rust_")));
	if (is_library)
		return ORIGIN_LIBRARY;
	return path_is_in_crate(frame->file) ? ORIGIN_PACKAGE : ORIGIN_USER;
}

const struct runtime rust_runtime = { "rust", .decode_futex = decode_futex, .examine = examine,
				      .name_thread = rust_name_thread, .origin_of = origin_of };
