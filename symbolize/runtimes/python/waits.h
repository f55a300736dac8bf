// Waits for the GIL, and for Python's own locks, queues and threads.
#pragma once

#include "symbolize/runtimes/runtime.h"

void python_refine_wait(struct thread_view *thread, const struct thread_copy *copy);
