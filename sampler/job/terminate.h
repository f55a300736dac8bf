// Ends the command and all its descendants, for a timeout or --fail-on.
#pragma once

#include "sampler/proc/procfs.h"

// Signals every live descendant of this process, but for `spared` and theirs. Returns how many
// there are; signal 0 only counts them.
size_t signal_descendants(const struct ids *spared, int signal);
