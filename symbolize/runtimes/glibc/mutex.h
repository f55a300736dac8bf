// pthread_mutex_t, whose layout has not changed since glibc 2.5.
#pragma once

#include "symbolize/runtimes/futex.h"

// `is_named`: the thread is known to be in pthread_mutex_lock() or the like.
const struct wait_kind *glibc_try_mutex(struct futex *futex, bool is_named);

// When the kernel says that a priority-inheriting mutex would deadlock, glibc forgets the mutex and
// sleeps for ever. This makes such a sleep the wait for a mutex that it is.
void glibc_decode_given_up_mutex(struct thread_view *thread, const struct thread_copy *copy);

extern const char *const glibc_mutex_calls[];
