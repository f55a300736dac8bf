// The threads of a live process: listing them, and reading what the kernel counts for each.
#pragma once

#include "sampler/proc/procfs.h"
#include "sampler/proc/standing.h"

struct live_thread {
	struct proc_file schedstat_file, stat_file, syscall_file, status_file;
	int64_t last_ran_ns;
	uint64_t first_runs; // when it was found, if it was asleep then
	bool listed;
	bool active; // ran lately, so it is checked at each tick
	bool may_have_forked;
};

struct live_process {
	int64_t found_ns;
	int64_t earlier_cpu_ns; // of the programs before its exec
	struct thread_list active;
	size_t dead_threads; // still listed by the kernel, such as a leader that has exited
	bool relist;
	bool idle_may_have_forked; // a thread that is not active
	bool ran;		   // since the last search for children

	// The process's CPU clock, less that of every thread known, tells whether any other has
	// run.
	clockid_t cpu_clock;
	int64_t cpu_ns, known_cpu_ns, unknown_cpu_ns;
	int64_t next_sweep_ns;
	int64_t children_cpu_ns;
	uint64_t switches; // of all its threads, onto a CPU
};

struct live_thread *live_thread(const struct thread *thread);
struct live_process *live_process(const struct process *process);

// Adds the threads that are new. Those that are no longer listed become active, and so are noticed.
void process_list_threads(struct process *process);
// The thread that perf_event has a sample of. If it is gone, one that has ended stands for it.
struct thread *process_thread_of_sample(struct process *process, int tid);
// Whether the kernel has a live thread with that id in the process's own pid namespace.
bool process_has_thread_now(const struct process *process, int own_tid);
// Whether the kernel, when this thread's stat was last read, had threads that psamp has not met.
bool thread_has_new_sibling(const struct thread *thread);

void thread_set_active(struct thread *thread);
void thread_set_idle(struct thread *thread); // the caller takes it off the list of active ones
void thread_close_files(struct thread *thread);

// Each reads the kernel's present value. False if the thread is gone. An idle thread whose count
// has changed becomes active, since that reading uses up the only sign of it.
bool thread_read_count(struct thread *thread);
bool thread_read_stat(struct thread *thread);
// How often it has left a CPU: to sleep or stop, and because it was preempted.
bool thread_read_switches(struct thread *thread, int64_t *voluntary, int64_t *forced);

// Whether the latest sighting is still true, by a fresh look at the kernel's count.
bool thread_is_unmoved(struct thread *thread);
