// The arguments and local variables of a thread's Python frames, for --locals.
#pragma once

#include "symbolize/runtimes/runtime.h"

// It leaves out the frames of the standard library. No code of the target's runs, so an object of
// a class shows only that.
void python_list_locals(struct thread_view *thread, const struct local_visitor *visitor);
