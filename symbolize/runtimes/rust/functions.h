// Which files hold Rust's standard library, and which of its functions a frame is in. A stripped
// file has them too: they are known by their instructions and by the messages of their panics.
#pragma once

#include "symbolize/runtimes/frames.h"

enum rust_function {
	RUST_OTHER = 1,
	RUST_FUTEX_WAIT, // where it is not inlined into the next four
	RUST_LOCK,
	RUST_READ,
	RUST_WRITE,
	RUST_CONDVAR,
	RUST_ONCE, // runs the initialiser, or waits for it
	RUST_BARRIER,
	RUST_SCOPE,
	RUST_INLINED_WAIT, // a larger one, with a Condvar's wait or a Mutex's inside
	RUST_POOL_SLEEP,   // where a worker of tokio or rayon waits for work
	RUST_TOKIO_PARK,   // where block_on() waits, and a driver that has only timers
	// The parking_lot crate's.
	RUST_LOT_LOCK,
	RUST_LOT_READ,
	RUST_LOT_WRITE,
	RUST_LOT_CONDVAR,
};

bool rust_is_in_module(struct module *module);

// For a thread that waits in the library: whether the address is in the data of that same file.
bool rust_is_static(const struct thread_view *thread, uint64_t address);

enum rust_function rust_function_at(const struct thread_view *thread, size_t depth);

// The depth of the innermost such frame that is less than `limit` deep, or 0.
size_t rust_find_function(const struct thread_view *thread, enum rust_function function,
			  size_t limit);
