// Questions about a thread's latest stack. Names are as in the symbol table, so still mangled.
#pragma once

#include "sampler/target.h"

// The name of the function `depth` frames from the innermost, or "".
const char *frame_function(const struct thread *thread, size_t depth);

// The depth of the first frame in [from, to) whose function's name contains `part`, or -1.
int frames_find(const struct thread *thread, size_t from, size_t to, const char *part);

// Whether two frames are in the same function, named or not.
bool frames_share_function(struct frame a, struct frame b);

// The depth of the marker below the innermost signal handler, or -1.
int frames_find_signal(const struct thread *thread);
