// The threads that Python's library and well-known packages keep for themselves.
#pragma once

#include "symbolize/runtimes/python/study.h"

// For a waiting thread. ROLE_UNKNOWN unless it is one of those, in the wait in which it rests.
enum wait_role python_role_of(const struct thread_view *thread);

// Whether the thread passes a pool's results on, and rests until the next one comes.
bool python_awaits_results(const struct thread_view *thread);
