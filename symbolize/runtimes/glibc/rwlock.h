// pthread_rwlock_t, and so std::shared_mutex, in its two layouts.
#pragma once

#include "symbolize/runtimes/futex.h"

const struct wait_kind *glibc_try_rwlock(struct futex *futex, bool is_named);
const struct wait_kind *glibc_try_old_rwlock(struct futex *futex, bool is_named);

void glibc_examine_rwlock(struct thread_view *thread);
