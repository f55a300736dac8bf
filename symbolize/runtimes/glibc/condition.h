// glibc's condition variables, in their three layouts.
#pragma once

#include "symbolize/runtimes/futex.h"

const struct wait_kind *glibc_try_condition(struct futex *futex, bool is_named);
// A thread in pthread_cond_destroy() or pthread_cond_signal() that waits for the waiters.
const struct wait_kind *glibc_try_condition_destroy(struct futex *futex, bool is_named);
const struct wait_kind *glibc_try_condition_signal(struct futex *futex, bool is_named);

void glibc_examine_condition(struct thread_view *thread);

// For a wait that another thread must end: whether this is a forked child that has no other, or
// that has handed work to one which only its parent has.
bool glibc_counts_on_parent(const struct thread_view *thread);
