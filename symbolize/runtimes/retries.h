// Whether one sighting shows a thread in a loop that does nothing but try again: it stores nothing,
// counts nothing, and its calls fail, time out or only ask. sampler/collect/spin.c weighs many.
#pragma once

#include "core/retry.h"
#include "symbolize/runtimes/runtime.h"

enum loop_evidence {
	LOOP_NONE,
	LOOP_DOUBTED, // it has a call that may work, and has not been seen to do less
	LOOP_LIKELY,  // if no sighting finds work in its other calls
	LOOP_SURE,
};

struct loop_reading {
	enum loop_evidence evidence;
	uint64_t key; // the same for all sightings in one loop
	struct retry retry;
	uint64_t state;	      // a hash of an interpreter's variables, which stay as they are; or 0
	bool needs_failure;   // it is in a call that moves data, with a result that was not seen
	bool repeats_at_once; // the result that was seen leads straight back to the call
	bool is_interpreted;
};

// What the system call came to that the thread is leaving, or sleeps in. RETRY_NONE if it has had
// an effect, or waits for as long as it takes; RETRY_MEMORY if there is none, or it says nothing.
enum retry_kind retry_of_call(const struct thread_view *thread);

// For an interpreter's `decode_wait`: what its own code says of this sighting.
void retries_tell(struct thread_view *thread, const struct loop_reading *reading);

// Once for each sighting.
struct loop_reading retries_read(struct thread_view *thread);
