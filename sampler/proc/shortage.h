// What the sampler does when descriptors run out: it gives back those that it kept, says so, and
// draws no conclusion from what it could not open.
#pragma once

#include "sampler/target.h"

// Between ticks. True if /proc could not be read since the last call, so that nothing that the
// next tick could skip may be trusted.
bool shortage_recover(struct targets *targets);

// Adds the note, if it is due.
void shortage_tell(struct targets *targets);

// Whether a file of /proc could not be opened during this tick.
bool shortage_in_tick(const struct targets *targets);

// For a thread that could not be read: whether it may have been for that reason alone.
bool shortage_hides(const struct thread *thread);
