// What Rust keeps of each thread in its thread-local storage: a number and a name.
#pragma once

#include "symbolize/runtimes/rust/words.h"

// Fills `locals`, which is empty, with that storage. False for the main thread.
bool rust_read_locals(const struct thread_view *thread, struct words *locals);

// For `struct runtime`. The kernel has the first 15 bytes, so this is only for longer names.
bool rust_name_thread(struct thread_view *thread, struct text *name);

// Whether it looks like the thread that a ReentrantLock with this owner means.
bool rust_thread_is(const struct thread_view *thread, uint64_t owner);
