// Python's loops that only try again, such as `while not done: pass`, told by their bytecode.
#pragma once

#include "symbolize/runtimes/runtime.h"

// For each sighting, once its wait is known. It tells symbolize/runtimes/retries.h.
void python_read_loop(struct thread_view *thread, const struct thread_copy *copy);
