// The threads that glibc starts for itself.
#pragma once

#include "symbolize/runtimes/frames.h"

void glibc_examine_thread(struct thread_view *thread);
