// Requests to psamp. The thread waits for the answer, but not for a psamp that is dead or stopped.
#include <linux/errno.h>
#include <linux/futex.h>
#include <linux/time_types.h>

#include "instrument/stub/stub.h"

enum {
	NAP_NS = 20 * 1000 * 1000,
	// psamp may be planning a large library for another process.
	NAPS_UNTIL_TAKEN = 500,
};

// Returns 1 if it slept the whole time.
static int nap(uint32_t *word, uint32_t expected)
{
	struct __kernel_timespec length = { .tv_nsec = NAP_NS };
	return CALL(futex, word, FUTEX_WAIT, expected, &length) == -ETIMEDOUT;
}

static bool may_ask(struct arena *arena)
{
	return arena_is_read(ONCE(arena->reader)) && !ONCE(arena->unanswered);
}

static uint32_t *post(struct arena *arena, uint32_t request)
{
	for (int naps = 0; naps < NAPS_UNTIL_TAKEN && may_ask(arena);) {
		for (uint32_t *word = arena->requests; word < arena->requests + MAX_REQUESTS;
		     word++)
			if (__sync_bool_compare_and_swap(word, 0, request))
				return word;
		naps += nap(arena->requests, ONCE(arena->requests[0]));
	}
	return NULL;
}

void ask_psamp(struct arena *arena, enum probe probe)
{
	uint32_t request = (uint32_t)CALL(gettid, 0) | (uint32_t)probe << REQUEST_PROBE_SHIFT;
	uint32_t *word = post(arena, request);
	if (!word) {
		arena->unanswered = true;
		return;
	}
	__atomic_fetch_add(&arena->bell, 1, __ATOMIC_SEQ_CST);
	CALL(futex, &arena->bell, FUTEX_WAKE, 1);
	// Once psamp has taken it, psamp may be writing code that this thread is about to run.
	for (uint32_t now, naps = 0; ((now = ONCE(*word)) & ~REQUEST_TAKEN) == request &&
				     arena_is_read(ONCE(arena->reader));) {
		naps += (uint32_t)nap(word, now);
		if (naps >= NAPS_UNTIL_TAKEN && __sync_bool_compare_and_swap(word, request, 0))
			arena->unanswered = true;
	}
}
