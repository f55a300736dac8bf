// pthread_barrier_t, in its two layouts.
#pragma once

#include "symbolize/runtimes/futex.h"

const struct wait_kind *glibc_try_barrier(struct futex *futex, bool is_named);
const struct wait_kind *glibc_try_barrier_destroy(struct futex *futex, bool is_named);

void glibc_examine_barrier(struct thread_view *thread);
