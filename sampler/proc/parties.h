// Who is at the other side of a wait, by /proc: whoever has a pipe's or a socket's other end, a
// file's lock, a child, or the same memory.
#pragma once

#include "sampler/system.h"

// These are `find_holders` and `refine` of sampler/system.h.
void find_parties(struct search *search, struct thread *thread);
bool refine_wait(struct search *search, struct thread *thread);
