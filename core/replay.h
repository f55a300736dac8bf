// From a journal to a profile: the one path for a live run, a dump and `recover`.
#pragma once

#include "core/journal.h"

// The code of the diagnostics that say which bytes and times of a journal are lost.
#define DAMAGED_JOURNAL "damaged-journal"

// Always gives a profile, which the caller owns. The time that a damaged part held has no samples.
// A site that the journal does not name becomes a frame with no function.
// Beyond `most_stacks` rows of stacks, the rare ones are shortened. With 0, that is the number that
// the journal names, if it names one.
struct profile *journal_replay(const struct journal *journal, int64_t most_stacks);

// That number, or 0.
int64_t journal_most_stacks(const struct journal *journal);
