// Turns the journal's open-ended sightings and waits into rows with a length, and joins equal
// consecutive ones. It keeps one open sample and wait per thread, whatever the recording's length.
#pragma once

#include "core/journal.h"

// The profile must already hold all its threads.
struct timeline *timeline_new(struct profile *profile);

void timeline_add_sighting(struct timeline *timeline, const struct sighting_record *seen);
// The same, but only if a cut has come since the thread's last sighting.
void timeline_add_still(struct timeline *timeline, const struct sighting_record *still);
void timeline_add_repeats(struct timeline *timeline, const struct repeats_record *repeats);
void timeline_add_wait(struct timeline *timeline, const struct wait_row *wait);

// Whatever is open has lasted until then.
void timeline_advance(struct timeline *timeline, struct clock_record now);

// Where records are lost: closes all that is open at the latest time seen, and returns that time.
int64_t timeline_cut(struct timeline *timeline);
// Ends the lost span. No later record reaches back into it.
void timeline_resume(struct timeline *timeline, struct clock_record now);

// Closes what is still open, frees the timeline, and returns the latest time seen.
int64_t timeline_finish(struct timeline *timeline);
