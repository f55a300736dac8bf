// From a journal to a profile: the one path for a live run, a dump and `recover`.
#pragma once

#include "core/journal.h"

// The code of the diagnostics that say which bytes and times of a journal are lost.
#define DAMAGED_JOURNAL "damaged-journal"

// Always gives a profile, which the caller owns. The time that a damaged part held has no samples.
// A site that the journal does not name becomes a frame with no function.
struct profile *journal_replay(const struct journal *journal);
