// --no-stop as a whole profiler: one perf_event stream for the tree, which every child inherits at
// birth. A sample is read up to a tick after it was taken, when its process may have gone or
// started another program. So the stream's own account of each program's code is kept, to stand in
// for /proc.
#pragma once

#include "sampler/observe/tree.h"

// All zeros is closed.
struct family {
	bool tried;
	struct perf_source *source;
	struct map current; // pid: its latest program
	VEC(struct program *) programs;
	struct strings paths;
};

// For the tree as it is, or with `command_pid` for that process from its exec on. Where perf_event
// does not allow it, the family stays closed, and each thread is tried on its own.
void family_open(struct family *family, struct tree *tree, int command_pid);
void family_close(struct family *family, struct tree *tree);

// Hands each new sample to the observer.
void family_read(struct family *family, struct tree *tree);
