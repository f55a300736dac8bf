// The processes and threads being looked at, as last seen, whether they are live or in a core file.
// Only what every part needs is here; each keeps the rest as its own state, in core/parts.h's way.
// Only the sampling thread touches these.
#pragma once

#include "core/snapshot.h"
#include "gpu/devices.h"
#include "sampler/config.h"
#include "sampler/task_stat.h"
#include "symbolize/runtimes/runtime.h"

// From schedstat. While `runs` stays the same, a thread that was off its CPU has not moved.
struct run_count {
	int64_t cpu_ns;
	uint64_t runs;
	int64_t waited_ns; // for a CPU, up to its latest run
};

// Innermost first.
struct kernel_frames {
	struct frame *at;
	size_t len, cap;
};

struct thread {
	struct process *process;
	uint64_t id; // never used again, unlike tid
	int tid;
	char *given_name; // by a runtime, or NULL
	struct moment start;
	bool ended;

	// What the kernel counts, as last read, and what of that is from before psamp came.
	struct task_stat stat;
	struct run_count count;
	int64_t first_cpu_ns, first_system_ns, first_waited_ns;
	int64_t first_minor_faults, first_major_faults;
	int64_t sampled_cpu_ns; // by perf_event's samples, which can be later than `count`

	// The latest sighting.
	struct thread_view seen;
	struct kernel_frames kernel_frames; // for the recording alone
	bool is_in_fault;		    // likewise
	bool has_signal_frame;
	int64_t seen_minor_faults;
	struct moment since; // the start of the time that it stands for
	int64_t seen_ns;     // the tick that made it
	uint64_t sightings;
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
	char *title; // what it has made of its command line since, or NULL
	int64_t rank, world_size, exit_status;
	struct moment start;
	bool ended, execed;
	bool is_bystander; // not asked for: it holds something that a target waits for
	bool wanted;	   // a bystander that the last look needed
	bool ran_since_look;
	bool readable, in_pid_namespace;
	bool memory_blocked;   // for now, whoever reads it would get stuck
	struct error *refusal; // why it is not readable
	struct process_view view;
	struct thread_list threads;
};

struct targets {
	const struct sampler_config *config;
	const struct system *system;
	VEC(struct process *) processes;
	struct map by_pid, by_tid;
	struct module_cache *modules;
	struct notes notes;
	struct runtime_context context;
	struct fatal_signal fatal;
	uint64_t last_id, copies;
	bool has_ended; // some thread or process waits to be buried
	// Since the last look, something has come or gone, begun or ceased to sleep, or used a GPU.
	bool has_news;
	bool is_moving;			 // as of the last look
	struct moment previous, current; // the last two ticks
};

// The struct must not move until targets_fini().
void targets_init(struct targets *targets, const struct sampler_config *config,
		  const struct system *system);
void targets_fini(struct targets *targets);

// The GPUs of this machine, which are listed when first asked for.
const struct gpu_devices *targets_gpus(struct targets *targets);

// Neither is found by its id until it has been listed.
struct process *process_new(struct targets *targets, int pid);
void process_list(struct process *process);
void process_free(struct process *process);
struct thread *thread_new(struct process *process, int tid);
void thread_list(struct thread *thread);
void thread_free(struct thread *thread);

void process_set_rank(struct process *process, struct rank_identity identity);

// Whether `stat`, of one of its threads, shows that another program has taken its place.
bool process_has_execed(const struct process *process, const struct task_stat *stat);

// The live thread with that id in the process's own pid namespace, or NULL.
struct thread *process_thread_by_own_id(const struct process *process, int own_tid);

// The thread that a holder stands for, if that is just one.
struct thread *holder_thread(const struct targets *targets, const struct holder *holder);

// Gives the thread the name that a runtime has for it now.
void thread_ask_name(struct thread *thread);

static inline struct process *targets_process(const struct targets *targets, int pid)
{
	return map_get_pointer(&targets->by_pid, (uint64_t)pid, 0);
}

static inline struct thread *targets_thread(const struct targets *targets, int tid)
{
	return map_get_pointer(&targets->by_tid, (uint64_t)tid, 0);
}

static inline void *targets_part(const struct targets *targets, const struct part *part)
{
	return part_of(&targets->context.parts, part);
}

static inline void *process_part(const struct process *process, const struct part *part)
{
	return part_of(&process->view.parts, part);
}

static inline void *thread_part(const struct thread *thread, const struct part *part)
{
	return part_of(&thread->seen.parts, part);
}

// Returns how many bytes could be read.
static inline size_t process_read_some(const struct process *process, uint64_t address,
				       void *buffer, size_t size)
{
	return memory_read_some(&process->view.space->source.memory, address, buffer, size);
}

static inline bool process_read(const struct process *process, uint64_t address, void *buffer,
				size_t size)
{
	return process_read_some(process, address, buffer, size) == size;
}

// Its id in its own pid namespace.
int process_own_pid(const struct process *process);

static inline const char *thread_name(const struct thread *thread)
{
	return thread->given_name ?: thread->stat.name;
}

static inline bool thread_is_blocked(const struct thread *thread)
{
	return state_is_blocked(thread->seen.state);
}
