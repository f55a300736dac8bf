// For `examine`: what the waits of several runtimes need to know of the other threads.
#pragma once

#include "symbolize/runtimes/frames.h"

// Whether the main thread waits for another of the program's threads. Until it does, those may just
// be parked until it has work for them.
bool parties_main_waits(const struct process_view *process);

// How many of its threads sleep on the futex at that address.
uint32_t parties_asleep_on(const struct process_view *process, uint64_t word);

// Gives a wait at a barrier or a latch its cause. Either number is 0 if it is not known.
void parties_blame_missing(struct thread_view *thread, uint32_t missing, uint32_t needed);

// Adds " (2 of 3 are there)", if the numbers make sense.
void parties_describe(uint32_t arrived, uint32_t needed, struct text *out);

// For a wait that a forked child's threads would have ended, had fork copied them.
extern const struct cause cause_left_by_fork;
