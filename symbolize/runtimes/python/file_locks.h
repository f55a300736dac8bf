// Python code that sleeps between tries at a file's lock.
#pragma once

#include "symbolize/runtimes/runtime.h"

// For `examine`. It tells symbolize/runtimes/lock_attempts.h.
void python_find_lock_attempt(struct thread_view *thread);
