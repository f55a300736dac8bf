// A program that starts while it is traced does not get the rights of its set-uid or set-gid bit,
// or its capabilities. At the end of that exec it has not run yet, so the exec can be made again.
#pragma once

#include "sampler/stop/outcome.h"
#include "sampler/stop/tracer.h"

// For a thread that is stopped at the end of an exec. With `stays_traced`, it only tells.
enum repair set_uid_restore(int tid, const struct stopped_regs *stop, bool stays_traced);
