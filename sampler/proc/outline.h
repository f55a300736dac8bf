// What /proc shows to anyone of processes that psamp may not trace.
#pragma once

#include "sampler/config.h"
#include "sampler/task_stat.h"

struct outline_thread {
	int tid;
	char name[64];
	enum thread_state state;
	char channel[48]; // the kernel's function in which it sleeps, if that is shown
	int64_t cpu_ns;	  // while it was watched
};

struct outline_process {
	int pid, depth; // below one that was named
	char *command;
	bool is_zombie;
	int64_t cpu_ns;
	VEC(struct outline_thread) threads;
};

// A wait for a file's lock. An id is not positive if the kernel does not give it.
struct outline_lock {
	int waiter, holder;
	char holder_name[64];
	char *file; // its path, or else its inode
};

struct outline {
	int64_t span_ns;
	VEC(struct outline_process) processes; // each before its children
	VEC(struct outline_lock) locks;
};

// Watches the config's pids for a moment. It has no processes if /proc hides them too.
void outline_read(struct outline *outline, const struct sampler_config *config);
void outline_fini(struct outline *outline);
