// Tasks that any thread of their process may run, as goroutines are. In a snapshot they stand for
// the process's work, and the threads that only wait to run one end no wait.
#pragma once

#include "sampler/target.h"

// For a process whose threads are in `out` already. The snapshot, of which this reads only the
// patience and whether anything moves, borrows from the process until the next call.
void roaming_add(struct process *process, const struct snapshot *snapshot,
		 struct snapshot_process *out);
