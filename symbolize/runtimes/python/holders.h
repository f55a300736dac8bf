// Who holds Python's locks that record no owner, and whom an exit waits for.
#pragma once

#include "symbolize/runtimes/python/study.h"

// For a Lock or a Semaphore: the threads that are inside its `with` block.
void python_find_takers(struct thread_view *thread);

// For a wait on a semaphore that is shared between processes. False if it is no
// multiprocessing.Lock.
bool python_find_process_lock(struct thread_view *thread);

void python_find_non_daemons(struct thread_view *thread);

// For a semaphore whose holders are known.
const struct cause *python_permits_cause(void);
