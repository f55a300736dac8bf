// With --api, a thread now and then waits after a launch while psamp copies its stack. It does so
// for a kernel's first launches with each grid, and for others at random, for a hundredth of the
// time.
#pragma once

#include "gpu/shim/ring.h"

// Tells of a launch by this thread. `kernel` is any number that is the same for the same kernel.
void stack_note_launch(const struct ring_record *launch, uint64_t kernel);
// Waits for psamp, if a launch since the last call was chosen.
void stack_offer(void);
