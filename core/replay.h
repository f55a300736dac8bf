// From a journal to a profile: the one path for a live run, a dump and `recover`.
#pragma once

#include "core/journal.h"

// Always gives a profile, which the caller owns. Damage costs the records after it, and shows in
// the diagnostics. A site that the journal does not name becomes a frame with no function.
struct profile *journal_replay(const struct journal *journal);
