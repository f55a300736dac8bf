// A thread that sleeps between its tries at a file's lock. The kernel does not know it as a waiter,
// so a runtime says what it is after, and the source looks for such a lock.
#pragma once

#include "symbolize/runtimes/runtime.h"

// For a library that gives each byte of a file's locks a meaning.
struct byte_lock {
	uint64_t first, last; // a lock that starts in these is in the way
	bool minds_readers;   // else only one for writing is
	uint64_t after;	      // if not 0, the waiter has locked this byte first
	const char *suffix;   // of the file's name, which users know without it; or NULL
};

struct lock_attempt {
	bool is_made;
	struct text path;	       // if it is empty, the file is one that the process has open
	const struct byte_lock *bytes; // the first that fits counts; with none it is the whole file
	size_t byte_lock_count;
	const struct cause *own_cause; // if only the same process holds it
};

// Whether it could be between two tries.
bool sleeps_briefly(const struct thread_view *thread);

// For `examine`: says that the thread makes an attempt, which the caller may then describe.
struct lock_attempt *lock_attempt_make(struct thread_view *thread);

// What a runtime has said since the last call, or else what the thread's own code shows; or NULL.
const struct lock_attempt *lock_attempt_take(struct thread_view *thread);
