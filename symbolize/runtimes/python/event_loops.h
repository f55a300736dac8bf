// asyncio's loops as threads meet them: one that runs a loop, blocks it, or waits for its work.
#pragma once

#include "symbolize/runtimes/python/study.h"

// Marks the wait of a thread that is inside a loop: for something to do, or in its way.
void python_examine_loop(struct thread_view *thread);

// For the future of a run_coroutine_threadsafe(). False if that names nobody who is to complete it.
bool python_find_loop_of(struct thread_view *waiter, uint64_t future, struct text *note);

// For a threading.Lock that no thread is inside: a task may be, which is suspended.
bool python_find_task_in_lock(struct thread_view *waiter);
