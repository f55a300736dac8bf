// What a thread of the JVM waits for. The kernel sees the same futex for all of it.
#pragma once

#include "symbolize/runtimes/runtime.h"

void jvm_decode_wait(struct thread_view *thread, const struct thread_copy *copy);
void jvm_examine(struct thread_view *thread);
