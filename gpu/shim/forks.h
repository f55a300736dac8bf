// Every descendant of the command preloads the shim, also one that is linked with musl. glibc's
// pthread_atfork() would bring in a symbol that musl lacks, and that program would not start.
#pragma once

#include <stdbool.h>

extern void *__dso_handle __attribute__((visibility("hidden")));
int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void),
		      void *library) __attribute__((weak));

// As pthread_atfork(). False where there is no glibc, and so no ROCm either.
static inline bool watch_forks(void (*before)(void), void (*in_parent)(void),
			       void (*in_child)(void))
{
	return __register_atfork &&
	       __register_atfork(before, in_parent, in_child, __dso_handle) == 0;
}
