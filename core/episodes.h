// Finds the rows of episodes.csv: each long wait or burst of a thread that is otherwise busy. It
// needs the journal's sightings, since samples.csv joins many short waits in one place to one row.
#pragma once

#include "core/journal.h"

// The profile must already hold all its threads.
struct episodes *episodes_new(struct profile *profile);

// One sighting, which stood until `end`. `wait` may be NULL.
void episodes_add(struct episodes *episodes, const struct sighting_record *seen,
		  struct clock_record end, const struct wait_row *wait);

// Once the threads have their CPU time. Leaves in the table what is unusual for its thread, also of
// the rows that the journal had, and frees the rest.
void episodes_finish(struct episodes *episodes);
