// Starts to watch live processes.
#pragma once

#include "sampler/proc/threads.h"

// Says what is lost for want of each file that this kernel's /proc lacks.
void note_missing_proc_files(struct notes *notes);

// How a process came to be watched.
struct origin {
	int pid;
	uint64_t parent_id;
	int64_t counted_cpu_ns; // after an exec: what its earlier programs were seen to use
	bool is_bystander;
};

// With its threads. NULL if it is gone, or in the middle of an exec or of its main thread's exit.
struct process *process_add(struct targets *targets, struct origin origin);

// A program that perf_event has a sample of, and that was over before psamp met it. It has ended
// already, and is not found by its pid.
struct process *process_add_departed(struct targets *targets, struct origin origin,
				     const char *name, int64_t start_ns);

// Servers tell in their command line what they are doing. Returns whether that has changed.
bool process_read_title(struct process *process);

// Of all the children that psamp's own process has waited for.
int64_t reaped_cpu_ns(void);
