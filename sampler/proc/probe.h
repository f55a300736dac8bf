// A thread that is stuck in the kernel may hold its process's memory lock, and then whoever reads
// that memory sticks too: this is why `ps` hangs on such machines. So a throwaway thread goes
// first.
#pragma once

#include "sampler/target.h"

// Sets or clears process->memory_blocked. It waits at most 100 ms, and only once.
void probe_memory(struct process *process);

// The same, if any thread of the process is in uninterruptible sleep.
void probe_memory_if_stuck(struct process *process);
