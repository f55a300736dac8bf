// Once, and so OnceLock and LazyLock.
#pragma once

#include "symbolize/runtimes/rust/words.h"

// For a thread that waits in the frame at that depth, on the Once at that address.
const struct wait_kind *rust_found_once(struct futex *futex, size_t depth, uint64_t address);

// Up to 1.65 a waiter parks. NULL if that is not why this one has.
const struct wait_kind *rust_try_old_once(struct futex *futex, const struct words *pointers);

void rust_examine_once(struct thread_view *thread);
