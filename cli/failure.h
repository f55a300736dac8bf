// What happens when psamp itself fails: memory runs out, a library calls exit() or abort(), or a
// thread faults. Nothing in the process can be trusted then, so the main thread executes psamp
// afresh, as the keeper. That keeps the pid, the children and the pending signals. It also ends the
// other threads, and with the sampling thread every trace.
#pragma once

#include "cli/job.h"
#include "cli/recording_state.h"

// Until failure_guard(), running out of memory ends psamp with this command's status for a failure.
void failure_init(const struct settings *settings);

// Call it on the main thread, after the command has been forked. `job` is NULL except in `run`.
void failure_guard(const struct job *job);

// The recording that is under way, or NULL when there is none any more.
void failure_guard_recording(const struct recording *recording);

// Nothing is left to guard, and a later failure just ends psamp.
void failure_unguard(void);
