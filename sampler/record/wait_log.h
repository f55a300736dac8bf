// What a profile needs to say who was waited for, and a sample cannot afford to read: the other end
// of a socket, and the tasks of an event loop that has nothing to run.
#pragma once

#include "sampler/record/recorder.h"

// All zeros is an empty one.
struct wait_log {
	struct map described; // (process, the hash of a stack): 1
	int64_t task_rows, next_tasks_ns;
};

// At each look, before it forgets which processes have run.
void wait_log_look(struct wait_log *log, struct targets *targets, struct recorder *recorder);
void wait_log_fini(struct wait_log *log);
