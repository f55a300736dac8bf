// GPU hangs from outside: which queues stand still, at which kernel, and who waits for them.
#pragma once

#include "gpu/opencl_holdup.h"
#include "sampler/target.h"

// Reads each process's queues again, and returns how many have finished something. `is_urgent`:
// this may be the last look, so a search for new queues is repeated sooner.
uint64_t gpu_watch_queues(struct targets *targets, bool progressing, bool is_urgent);

// Fills in out->gpu, and which of its threads wait for the GPU.
void gpu_describe(struct process *process, struct snapshot_process *out);

// Lends it what the process's OpenCL layer has told, or with NULL takes that back. The log's times
// count from zero_ns.
void gpu_set_opencl(struct process *process, const struct opencl_log *log, int64_t zero_ns);
