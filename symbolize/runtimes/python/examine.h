// What a Python thread's wait means, and who could end it, once it has lasted.
#pragma once

#include "symbolize/runtimes/runtime.h"

void python_examine(struct thread_view *thread);
