// Which threads could get at an object, by following pointers from their stacks as a conservative
// garbage collector does. A stale pointer counts too, so only a "no" says much.
#pragma once

#include "symbolize/runtimes/runtime.h"

// These are about the object that `waiter` waits for, and serve only during `examine`.

// False if the process has too much memory or too many threads to tell.
bool reach_is_known(const struct thread_view *waiter);
// From a static variable, and so by any thread.
bool reach_is_global(const struct thread_view *waiter);
bool reach_is_from(const struct thread_view *waiter, const struct thread_view *other);
