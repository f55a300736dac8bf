// Which of glibc's functions a thread is in.
#pragma once

#include "symbolize/runtimes/frames.h"

// glibc's own file, or a program that was linked with it statically.
bool glibc_has_frame(struct frame frame);

// Whether the frame is glibc's, and its function is one of these, which end in NULL. They are
// written without the underscores and "__GI_" that its aliases start with.
bool glibc_function_is_among(struct frame frame, const char *const *names);

// Whether one of the innermost frames is such a function, with nothing but glibc's helpers inside
// it. *depth is then that frame's.
bool glibc_is_called_as(const struct thread_view *thread, const char *const *names, size_t *depth);
