// GPU hangs from outside: which queues stand still, at which kernel, and who waits for them.
#pragma once

#include "diagnose/finding.h"

// Reads each process's queues again, and counts what they have finished as progress.
void gpu_watch_queues(struct targets *targets, bool progressing, bool thorough);
void find_gpu_stalls(struct process *process, bool progressing, struct findings *findings);
// Whether any of the process's queues has work.
bool gpu_has_work(const struct process *process);
