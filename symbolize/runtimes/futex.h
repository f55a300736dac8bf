// From a futex wait to the object behind it and its owner, for glibc, musl, libstdc++, Rust and Go.
// The object's layout decides, since a stripped program has no names; names settle what layout
// cannot.
#pragma once

#include "sampler/target.h"

// Fills in thread->wait, and returns its kind.
enum wait_kind futex_decode(struct thread *thread);

// Reads the owner afresh, as it changes while a waiter sleeps on. One in this process becomes the
// holder.
void futex_read_owner(struct thread *thread);

// Whether the word no longer has the value that the thread went to sleep on.
bool futex_word_changed(struct thread *thread);

// For the messages of a barrier: how many have arrived, of how many.
bool futex_barrier_counts(struct thread *thread, uint32_t *arrived, uint32_t *needed);
