// The children, threads and tasks of each process that have ended. Only the latest are kept, but
// exits of one gravity never push out graver ones.
#pragma once

#include "sampler/target.h"

enum {
	STATUS_UNKNOWN = -1
};

enum memory_blame {
	MEMORY_BLAMELESS,
	MEMORY_POSSIBLE, // its cgroup has had an OOM kill, at a time that is not known
	MEMORY_LIKELY,	 // it has had one just now
};

// How a process ended.
struct ending {
	int wait_status; // or STATUS_UNKNOWN
	enum memory_blame memory;
};

// Call it before `next` replaces the thread's stack. A thread that is being killed may be seen with
// no stack or half of one, and its departure then shows the one before.
void departures_note_stack(struct thread *thread, const struct backtrace *next);

// Each is for one that has ended and is about to be freed. A process's goes to its parent, with the
// failures that it had on its own list.
void departures_add_thread(struct thread *thread);
void departures_add_process(struct process *process, struct ending ending);

// For a zombie that may never have been watched.
bool departures_know(const struct process *parent, int pid, const struct task_stat *stat);
void departures_add_zombie(struct process *parent, int pid, const struct task_stat *stat,
			   struct ending ending);

// Those that psamp saw and those that the runtimes know of, each once.
void departures_list(struct process *process, const struct departure_visitor *visitor);

// Whether psamp has seen a child of it killed.
bool departures_include_kill(const struct process *process);

// For `loss` in core/snapshot.h. The string holds until the next call for this process. Asking the
// runtimes takes time, so they are asked only with `ask`, and then not at every look.
const char *departures_loss(struct process *process, bool ask);
