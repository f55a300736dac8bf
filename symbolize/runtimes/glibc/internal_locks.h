// The locks around glibc's own state, such as the time zone. Each is a bare word with no owner.
#pragma once

#include "symbolize/runtimes/futex.h"

const struct wait_kind *glibc_found_internal_lock(struct futex *futex);

void glibc_examine_internal_lock(struct thread_view *thread);
