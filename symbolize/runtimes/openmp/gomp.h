// libgomp's barriers and locks. Distributions strip it, so they are known by their layouts.
#pragma once

#include "symbolize/runtimes/futex.h"

// By which it is known where it has been linked into the program.
extern const char *const gomp_functions[];

const struct wait_kind *gomp_decode_futex(struct futex *futex);
void gomp_examine(struct thread_view *thread);
