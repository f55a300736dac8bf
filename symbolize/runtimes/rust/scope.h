// The end of std::thread::scope, which waits for all threads that were started in it.
#pragma once

#include "symbolize/runtimes/rust/words.h"

extern const struct wait_kind rust_scope;

// For a parked thread: NULL if it waits for something else.
const struct wait_kind *rust_try_scope(struct futex *futex, const struct words *pointers);

// Makes the scope's threads its holders, if all of them can be found.
void rust_examine_scope(struct thread_view *thread);
