// std::sync::mpsc, and crossbeam's channels, of which it is a copy since Rust 1.67. A waiter sleeps
// on a futex of its own. Its channel is the one, of all that its stack points at, that lists it.
#pragma once

#include "symbolize/runtimes/rust/words.h"

extern const struct wait_kind rust_receive, rust_send;

// For a parked thread: NULL if it is in no channel. The wait's address is that of the allocation,
// at which each Sender and Receiver points.
const struct wait_kind *rust_try_channel(struct futex *futex, const struct words *pointers);
