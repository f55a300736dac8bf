// The holders of a lock that records none. A thread holds it if its frames, whichever way they go,
// will release that very lock without taking it first. One that releases it through a function
// pointer, in a large function that it has yet to call, or never, is missed.
#pragma once

#include "symbolize/runtimes/frames.h"
#include "symbolize/x86_64/lookahead.h"

struct lock_family {
	const char *const *files; // how the names of its libraries start; may be NULL
	struct lock_call (*call_of)(const char *symbol);
	// Whether the call that the thread is in may come back with the lock.
	bool (*is_taking)(const struct thread_view *thread, uint64_t lock);
};

// For `examine`. Adds them to the waiter's holders, as likely ones.
void holding_find(struct thread_view *waiter, const struct lock_family *family, uint64_t lock);

// For a thread that is taking a lock: which, going by the next that it will release. Else 0.
uint64_t holding_next_release(const struct thread_view *thread, const struct lock_family *family);
