// The traced calls that a process's threads are in, for a stored look. It reads the arena from the
// process, so any psamp sees them, whichever does the tracing.
#pragma once

#include "sampler/record/recorder.h"

void open_call_log_add(struct recorder *recorder, struct process *process, int64_t time_ns);
