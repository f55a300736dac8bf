// Turns the journal's open-ended sightings and waits into rows with a length, and joins equal
// consecutive ones. It keeps one open sample and wait per thread, whatever the recording's length.
#pragma once

#include "core/journal.h"

// The profile must already hold all its threads.
struct timeline *timeline_new(struct profile *profile);

void timeline_add_sighting(struct timeline *timeline, const struct sighting_record *seen);
void timeline_add_wait(struct timeline *timeline, const struct wait_row *wait);

// Closes what is still open at the clock, frees the timeline, and returns the last time it saw.
int64_t timeline_finish(struct timeline *timeline, const struct clock_record *clock);
