// Whether a live thread's latest sighting is still true. "Proved" rests on this.
#pragma once

#include "sampler/target.h"

// Makes the sighting stand until the thread's count of runs changes from what was last read.
void sighting_settle(struct thread *thread);
// The thread must be looked at again, whatever its count says.
void sighting_unsettle(struct thread *thread);
bool sighting_is_settled(const struct thread *thread);

// How often the thread has had a CPU since its sighting was settled, as of the last reading.
uint64_t runs_since_sighting(const struct thread *thread);
// The kernel adds to this only at its own tick, and when the thread loses its CPU.
int64_t cpu_since_sighting_ns(const struct thread *thread);

static inline bool sighting_stands(const struct thread *thread)
{
	return sighting_is_settled(thread) && !runs_since_sighting(thread);
}

// What is on its way to becoming the next sighting.
struct in_flight {
	struct capture *pending; // to be filled when its stop arrives
	int64_t pending_since_ns;
	int queued;	 // captures that are yet to be unwound
	bool restarting; // its call starts again after our stop, which does not count as moving
	uint64_t stops;	 // so far, which the kernel counts as sleeps
	bool wants_another_look; // a second try is likely to give a better stack
};

struct in_flight *in_flight_of(const struct thread *thread);
