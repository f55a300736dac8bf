// Tells a job that moves on from one wait to the next, as a suite of sleepy tests does, from one
// that keeps coming back to the same few.
#pragma once

#include "sampler/target.h"

// Whether no thread of a process with the same command line has been seen waiting with that stack.
// From now on, one has.
bool places_add(const struct thread *thread);
