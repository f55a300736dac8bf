// A thread that waits with a short timeout has a new sighting at every look. What a search found
// for one sighting is kept, and given to the next in the same place.
#pragma once

#include "sampler/target.h"

// What the search for one wait's holders keeps.
struct searched {
	int64_t next_ns;
	uint64_t token; // of the owner that the last search was for
};

// Replaces *to.
void wait_copy(struct wait *to, const struct wait *from);

// Of a sighting that has not been searched yet. 0 unless the thread keeps coming back to it.
uint64_t revisit_key(const struct thread *thread);

// Makes the thread's wait what the last search in that place left, if there was one.
void revisit_recall(struct thread *thread, uint64_t key, struct searched *searched);
void revisit_remember(const struct thread *thread, uint64_t key, struct searched searched);
