// Who is to deliver a result: the workers of an executor, a Pool or a DataLoader, or an event loop.
#pragma once

#include "symbolize/runtimes/python/study.h"

// For PYTHON_FUTURE and PYTHON_FUTURES.
void python_find_executors(struct thread_view *thread);
// For PYTHON_POOL_RESULT.
void python_find_pool(struct thread_view *thread);
// For any wait. False if it is not a DataLoader's for its next batch.
bool python_find_loader(struct thread_view *thread);
