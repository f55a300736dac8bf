// Suspended tasks, which stand in a snapshot beside the threads that would run them.
#pragma once

#include "sampler/target.h"

// For a process whose threads are in `out` already. The snapshot borrows from the process, until
// the next call. Unless `afresh`, it adds only the tasks of loops that nothing else can wake.
void tasks_add(struct process *process, bool afresh, struct snapshot_process *out);

// What stands for a task where a thread has its id. No thread has such an id.
int task_id(const struct process *process, uint64_t address);
