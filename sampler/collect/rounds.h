// Tells a thread that keeps coming back to sleep in the same few places from one that moves on.
#pragma once

#include "sampler/target.h"

enum {
	MAX_PLACES = 4
};

struct rounds {
	uint32_t count;	  // of sleeps since it last slept somewhere new
	int64_t since_ns; // when that was
	uint64_t place;	  // of its latest sighting, or 0 if that is no place of rest
};

void rounds_note_sighting(const struct thread *thread);
struct rounds rounds_of(const struct thread *thread);
