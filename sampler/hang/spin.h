// Tells a thread that burns CPU while it waits from one that works.
#pragma once

#include "sampler/target.h"

// Takes the thread's CPU time since it was last judged, up to cpu_ns, for waiting and not for work.
void spin_discount(struct thread *thread, int64_t cpu_ns);

// Judges the thread's latest sighting, at which it had used cpu_ns. `known` caches what code is.
void spin_note_sighting(struct map *known, struct thread *thread, int64_t cpu_ns);
