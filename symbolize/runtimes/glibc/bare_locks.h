// The locks that glibc takes for itself: of a stream, of a malloc arena, and the rest.
#pragma once

#include "symbolize/runtimes/futex.h"

const struct wait_kind *glibc_try_bare_lock(struct futex *futex, bool is_named);
