// Channels, mutexes and rwlocks record neither who holds them nor who could serve them. This tells
// an idle worker from a thread that matters, and gives the second a cause if only threads that are
// stuck with it can get at its object.
#pragma once

#include "symbolize/runtimes/runtime.h"

// That of a Mutex or an RwLock.
extern const struct object_reader rust_lock_reader;

void rust_examine_ownerless(struct thread_view *thread);
