// The locks of stdout and stderr, which alone among Rust's record their owner.
#pragma once

#include "symbolize/runtimes/futex.h"

// For a mutex: NULL if it is neither.
const struct wait_kind *rust_try_stream(struct futex *futex);

// Finds the owner, if the thread waits for one of these.
void rust_examine_stream(struct thread_view *thread);
