// Tells the waits that hold work up from those of threads that have nothing to do, for the `idle`
// columns of samples and threads. docs/slow.md has the rules.
#pragma once

#include "core/profile.h"

// Does nothing if the columns are filled. It must come before any filter, which takes its evidence
// away. It also drops the episodes that turn out to be idleness.
void profile_mark_idle(struct profile *profile);
