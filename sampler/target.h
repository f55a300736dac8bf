// The processes and threads being watched, as last seen. Only the sampling thread touches these.
#pragma once

#include "core/notes.h"
#include "diagnose/progress.h"
#include "gpu/devices.h"
#include "sampler/collect/wait.h"
#include "sampler/observe/cpu_presence.h"
#include "sampler/proc/procfs.h"
#include "sampler/proc/shortage.h"
#include "sampler/proc/sleeper.h"
#include "sampler/record/ledger.h"
#include "sampler/sampler.h"
#include "sampler/stop/harm.h"
#include "symbolize/runtimes/python/interpreter.h"
#include "symbolize/runtimes/rocm/rocm.h"
#include "symbolize/x86_64/syscall.h"

// From schedstat. While `runs` stays the same, a thread that was off its CPU has not moved.
struct run_count {
	int64_t cpu_ns;
	uint64_t runs;
	int64_t waited_ns; // for a CPU, up to its latest run
};

struct thread_perf {
	struct perf_source *own;
	bool serves;	// in place of stops
	bool in_family; // the family's stream has had a sample of it
	bool omits_kernel;
	struct moment sampled_until;
	int64_t sampled_tick, counted_tick; // of its latest sample, and as of sampled_cpu_ns
	int64_t sampled_cpu_ns, first_user_ns, retry_ns;
};

// Which parts of the stack the last walks needed, and so what to copy next time.
struct stack_hint {
	uint64_t top;
	size_t depth;
	uint64_t far_base; // a second range that had to be read live
	size_t far_size;
	size_t python_links;
};

struct thread {
	struct process *process;
	uint64_t id;		// never used again, unlike tid
	int tid, namespace_tid; // the latter is 0 until asked for
	struct task_stat stat;
	int64_t stat_ns; // just before that was read
	char *python_name;
	struct proc_file schedstat_file, stat_file, syscall_file;
	struct moment start;
	bool ended, listed;

	struct run_count count;
	int64_t first_cpu_ns, first_system_ns;
	struct cpu_account account;
	struct thread_switches switches;
	int64_t last_ran_ns;
	bool active; // ran lately, so it is checked at each tick
	bool may_have_forked;
	uint64_t first_runs; // when it was found, if it was asleep then

	// The latest sighting. It holds while `settled` and count.runs equals settled_runs.
	enum thread_state state;
	struct call call;
	struct regs regs;
	struct backtrace backtrace;
	struct moment since;
	int64_t seen_ns; // the tick that made it
	uint64_t sightings;
	int queued; // captures that are yet to become sightings
	bool settled;
	bool wants_another_look; // a second try is likely to give a better stack
	uint64_t settled_runs;
	bool restarting; // its call starts again after our stop, which does not count as moving
	struct wait wait;
	struct thread_progress progress;
	struct thread_sleeper sleeper;

	struct capture *pending; // to be filled when its stop arrives
	int64_t pending_since_ns;
	struct stack_hint hint;
	struct thread_risk risk;
	struct thread_perf perf;
};

struct thread_list {
	struct thread **at;
	size_t len, cap;
};

struct process {
	struct targets *targets;
	uint64_t id, parent_id;
	int pid;
	int live_tid; // a thread that has not exited, through which /proc and memory are reached
	struct task_stat stat; // of the leader, as first seen
	char *command;
	int64_t rank, exit_status;
	struct moment start;
	int64_t found_ns;
	bool ended, execed;
	int64_t earlier_cpu_ns; // of the programs before its exec
	bool is_bystander;	// not asked for: it holds something that a target waits for
	bool wanted;		// a bystander that the last look needed
	bool readable, in_pid_namespace;
	struct error *refusal; // why it is not readable
	int memory_fd;	       // /proc/PID/mem, only where process_vm_readv is denied
	int memory_tid;	       // through which that was opened
	struct space *space;
	struct text told_maps; // its code by perf_event's account, for when /proc has it no more
	struct thread_list threads, active;
	size_t dead_threads; // still listed by the kernel, such as a leader that has exited

	// The process's CPU clock, less that of every thread known, tells whether any other has
	// run.
	clockid_t cpu_clock;
	int64_t cpu_ns, known_cpu_ns, unknown_cpu_ns;
	int64_t next_sweep_ns;
	bool relist;
	bool ran;		// since the last search for children
	uint64_t switches;	// of all its threads, onto a CPU
	int64_t counted_cpu_ns; // at its last counters
	struct process_gpu gpu;
	struct process_python python;
	struct process_risk risk;
	struct process_progress progress;
};

struct targets {
	const struct sampler_config *config;
	VEC(struct process *) processes;
	struct map by_pid, by_tid;
	struct map programs; // what harm.c knows of each executable
	struct module_cache *modules;
	struct python_sites python_sites;
	struct gpu_devices gpus;
	bool gpus_listed;
	uint64_t gpu_steps; // grows whenever a GPU finishes something
	struct notes notes;
	struct shortage shortage;
	uint64_t last_id;
	int64_t spin_cpu_ns;		 // all that was used in wait loops
	bool has_ended;			 // some thread or process waits to be buried
	struct moment previous, current; // the last two ticks
};

static inline struct process *targets_process(const struct targets *targets, int pid)
{
	return map_get_pointer(&targets->by_pid, (uint64_t)pid, 0);
}

static inline struct thread *targets_thread(const struct targets *targets, int tid)
{
	return map_get_pointer(&targets->by_tid, (uint64_t)tid, 0);
}

// The GPUs of this machine, which are listed when first asked for.
const struct gpu_devices *targets_gpus(struct targets *targets);
void targets_fini(struct targets *targets);

// Says what is lost for want of each file that this kernel's /proc lacks.
void note_missing_proc_files(struct notes *notes);

// How a process came to be watched.
struct origin {
	int pid;
	uint64_t parent_id;
	int64_t counted_cpu_ns; // after an exec: what its earlier programs were seen to use
	bool is_bystander;
};

// Starts to watch a process and its threads. NULL if it is gone, or in the middle of an exec or
// of its main thread's exit.
struct process *process_add(struct targets *targets, struct origin origin);
void process_free(struct process *process);

// A program that perf_event has a sample of, and that was over before psamp met it. It has ended
// already, and is not found by its pid.
struct process *process_add_departed(struct targets *targets, struct origin origin,
				     const char *name, int64_t start_ns);
// The thread that perf_event has a sample of. If it is gone, one that has ended stands for it.
struct thread *process_thread_of_sample(struct process *process, int tid);

// Adds the threads that are new. Those that are no longer listed become active, and so are noticed.
void process_list_threads(struct process *process);

// Whether `stat`, of one of its threads, shows that another program has taken its place.
bool process_has_execed(const struct process *process, const struct task_stat *stat);

// The live thread with that id in the process's own pid namespace, or NULL.
struct thread *process_thread_by_own_id(struct process *process, int namespace_tid);
// The same question to the kernel, which also knows the threads that psamp has not met yet.
bool process_has_thread_now(const struct process *process, int namespace_tid);

void thread_free(struct thread *thread);
void thread_set_active(struct thread *thread);
void thread_set_idle(struct thread *thread); // the caller takes it off process->active
int thread_namespace_id(struct thread *thread);

// Each reads the kernel's present value. False if the thread is gone.
bool thread_read_count(struct thread *thread);
bool thread_read_stat(struct thread *thread);

// Whether the latest sighting is still true, by a fresh look at the kernel's count.
bool thread_is_unmoved(struct thread *thread);

// Whether its latest sighting is of the blocking call that these registers show.
bool thread_is_in_same_call(const struct thread *thread, const struct regs *regs);

static inline const char *thread_name(const struct thread *thread)
{
	return thread->python_name ?: thread->stat.name;
}

// The last tick, or the end of a later sample from perf_event.
static inline struct moment thread_known_until(const struct thread *thread)
{
	struct moment tick = thread->process->targets->previous,
		      sample = thread->perf.sampled_until;
	return (struct moment){ MAX(tick.ns, sample.ns), MAX(tick.tick, sample.tick) };
}

static inline bool thread_is_blocked(const struct thread *thread)
{
	return thread->state != STATE_RUNNING && thread->state != STATE_UNKNOWN;
}
