// The waits of LLVM's and Intel's libomp. Its state is private and changes with each release, so
// they are known by the function that the program has called.
#pragma once

#include "symbolize/runtimes/frames.h"

bool kmp_has_frame(struct frame frame);
void kmp_decode_wait(struct thread_view *thread, const struct thread_copy *copy);
void kmp_examine(struct thread_view *thread);
