// Work that no sighting meets. A thread's next system call notices a stop before the stop's
// interrupt arrives, so stops never land in a few microseconds of work between two calls. The
// kernel's clock tick has no such bias.
#pragma once

#include "sampler/target.h"

// At each sighting.
void unseen_work_note_sighting(const struct thread *thread);

// For a thread that is seen in system calls: whether it has lately spent more time outside them.
bool works_between_calls(const struct thread *thread);
