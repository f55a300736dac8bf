// The kernels that a process has just launched. They tell the tracer what a call launched, which
// its arguments give only as an address.
#pragma once

#include "core/profile.h"
#include "sampler/target.h"

// `tid` is the process's own id for the thread.
void launches_add(struct process *process, int tid, const struct gpu_kernel_row *kernel);
// Once a tick, before any are added. They are kept for two.
void launches_age(struct process *process);

// The name of the last that the thread launched in that time, or NULL. It lasts as the process
// does.
const char *launches_find(struct process *process, int tid, int64_t start_ns, int64_t end_ns);
