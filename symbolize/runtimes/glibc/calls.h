// Which of glibc's functions a thread is in.
#pragma once

#include "symbolize/runtimes/futex.h"

// How glibc stores that an object is not shared with other processes, or is.
static inline uint32_t glibc_shared_flag(const struct futex *futex)
{
	return futex->is_private ? 0 : FUTEX_PRIVATE_FLAG;
}

// glibc's own file, or a program that was linked with it statically.
bool glibc_has_frame(struct frame frame);

// Whether the frame is glibc's, and its function is one of these, which end in NULL. They are
// written without the underscores and "__GI_" that its aliases start with.
bool glibc_function_is_among(struct frame frame, const char *const *names);

// The name among these of the frame's function, or else of the one that its caller has called, or
// NULL. It finds more than the above in a stripped library, and costs more.
const char *glibc_find_name(const struct thread_view *thread, size_t depth,
			    const char *const *names);

// Without those underscores.
const char *glibc_bare_name(const char *name);

// From a system call out to the function that the program called: the innermost frames that have
// nothing but glibc's helpers inside them.
struct glibc_calls {
	const char *names[6];
	size_t len;
};

struct glibc_calls glibc_calls_of(const struct thread_view *thread);
// The depth of the first that is among the names, or SIZE_MAX.
size_t glibc_calls_find(const struct glibc_calls *calls, const char *const *names);

// Both in one. False for SIZE_MAX.
bool glibc_is_called_as(const struct thread_view *thread, const char *const *names, size_t *depth);
