// The waits of std::future, std::latch, std::barrier, the semaphores and std::atomic.
#pragma once

#include "symbolize/runtimes/futex.h"

const struct wait_kind *cxx_try_future(struct futex *futex);

// The others all sleep on a bare word, so only the names of their frames tell them apart.
void cxx_examine_template(struct thread_view *thread);
