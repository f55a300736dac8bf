// A lock, a semaphore or a condition variable that is shared between processes, and records no
// owner. Any process that maps its memory could end a wait on it.
#pragma once

#include "sampler/system.h"

// Makes those the wait's suspects. False if it has changed nothing.
bool find_mappers(struct search *search, struct thread *thread);
