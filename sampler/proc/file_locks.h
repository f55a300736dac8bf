// Who holds the lock on a file that a thread wants.
#pragma once

#include "sampler/system.h"

// For a thread that is blocked in flock() or fcntl().
void find_file_lock(struct search *search, struct thread *thread);

// For one that sleeps. If that is between tries at a lock that someone has, it becomes a wait for
// that.
bool find_polled_file_lock(struct search *search, struct thread *thread);
