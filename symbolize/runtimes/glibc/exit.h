// A thread that ends its process. Exit handlers and the destructors of statics, of thread-locals
// and of libraries all run inside exit().
#pragma once

#include "symbolize/runtimes/frames.h"

bool glibc_is_in_exit(const struct thread_view *thread);

// An optimised destructor often ends in a jump to a library, and then the stack has nothing of the
// program's. This puts its frame back, from glibc's list of handlers.
bool glibc_add_exit_handler(struct thread_view *thread, struct thread_copy *copy,
			    struct backtrace *backtrace);
