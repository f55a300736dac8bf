// How a live process ended, although psamp is not its parent.
//
// A zombie's stat has the status, but a waiting parent reaps it within microseconds. From Linux
// 6.15 a pidfd that was opened in time gives it afterwards.
#pragma once

#include "sampler/collect/departures.h"

// For a process that has just been met.
void ending_prepare(struct process *process);
// When descriptors have run out.
void ending_close_files(struct process *process);

// For a child or a tracee of psamp's, which wait() has told of.
void ending_note(struct process *process, int wait_status);

// Each is asked once.
struct ending ending_of(struct process *process);
struct ending ending_of_zombie(struct process *parent, const struct task_stat *stat);
