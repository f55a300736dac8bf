// Tells a thread that burns CPU while it waits from one that works.
#pragma once

#include "sampler/target.h"

// Takes the thread's CPU time since it was last judged, up to cpu_ns, for waiting and not for work.
void spin_discount(struct thread *thread, int64_t cpu_ns);

// Judges the thread's latest sighting, at which it had used cpu_ns. `known` caches what code is.
void spin_note_sighting(struct map *known, struct thread *thread, int64_t cpu_ns);

// Whether a thread that psamp does not stop has shown too few stacks to tell work from a wait loop.
bool spin_needs_more_stacks(const struct thread *thread);
