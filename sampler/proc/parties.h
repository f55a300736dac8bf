// Who is at the other side of a wait, by /proc: whoever has a pipe's or a socket's other end, a
// file's lock, or a child.
#pragma once

#include "sampler/system.h"

void find_parties(struct search *search, struct thread *thread);
