#include "sampler/target.h"

#include <errno.h>

#include "sampler/perf/perf.h"
#include "sampler/proc/access.h"
#include "sampler/proc/probe.h"
#include "sampler/proc/process_source.h"
#include "sampler/proc/rank.h"

static bool read_schedstat(struct thread *thread, struct run_count *count)
{
	char text[96], *cursor = text;
	if (!proc_file_read(&thread->schedstat_file, thread->process->pid, thread->tid, "schedstat",
			    text, sizeof(text)))
		return false;
	count->cpu_ns = strtoll(cursor, &cursor, 10);
	count->waited_ns = strtoll(cursor, &cursor, 10);
	count->runs = strtoull(cursor, &cursor, 10);
	return true;
}

// Slower, and in steps of 10 ms. It counts the times that the thread left a CPU.
static bool read_count_without_schedstat(struct thread *thread, struct run_count *count)
{
	if (!procfs_features()->switch_counts)
		return sleeper_read_count(thread, count);
	scoped_text status = { 0 };
	struct task_stat stat;
	if (!procfs_read(&status, "%d/task/%d/status", thread->process->pid, thread->tid) ||
	    !task_stat_read(thread->process->pid, thread->tid, &stat))
		return false;
	count->cpu_ns = stat.user_ns + stat.system_ns;
	count->runs = (uint64_t)(procfs_number(status.at, "voluntary_ctxt_switches:", 10) +
				 procfs_number(status.at, "nonvoluntary_ctxt_switches:", 10) +
				 (stat.state == 'R'));
	thread->settled &= stat.state != 'R' && !process_has_execed(thread->process, &stat);
	return true;
}

bool thread_read_count(struct thread *thread)
{
	struct run_count count = { 0 };
	if (!(procfs_features()->schedstat ? read_schedstat : read_count_without_schedstat)(thread,
											    &count))
		return false;
	// A thread that calls execve takes over the leader's id, and brings its own counts: they
	// can be lower, and its runs can be the very same.
	if (count.runs <= thread->count.runs && count.cpu_ns != thread->count.cpu_ns) {
		thread->settled = false;
		thread->first_runs = 0;
	}
	thread->process->known_cpu_ns += MAX(count.cpu_ns - thread->count.cpu_ns, 0);
	thread->process->switches += count.runs - MIN(thread->count.runs, count.runs);
	count.cpu_ns = MAX(count.cpu_ns, thread->count.cpu_ns);
	thread->count = count;
	return true;
}

bool thread_read_stat(struct thread *thread)
{
	char text[1280];
	struct task_stat stat;
	thread->stat_ns = now_ns();
	if (!proc_file_read(&thread->stat_file, thread->process->pid, thread->tid, "stat", text,
			    sizeof(text)) ||
	    !task_stat_parse(text, &stat) ||
	    !task_stat_complete(thread->process->pid, thread->tid, &stat))
		return false;
	// A file that was not kept open may now be that of a new thread with the same id.
	if (thread->stat.state && stat.start_ns != thread->stat.start_ns)
		return false;
	// The next program's name and time are not this thread's.
	if (thread->stat.state && process_has_execed(thread->process, &stat)) {
		memcpy(stat.name, thread->stat.name, sizeof(stat.name));
		stat.system_ns = thread->stat.system_ns;
	}
	thread->stat = stat;
	thread->process->progress.children_cpu_ns = stat.children_cpu_ns;
	return true;
}

bool thread_is_unmoved(struct thread *thread)
{
	return thread_read_count(thread) && thread->settled &&
	       thread->count.runs == thread->settled_runs;
}

// The arguments count too: within one run, a thread can leave a lock and sleep on another from the
// very same place.
bool thread_is_in_same_call(const struct thread *thread, const struct regs *regs)
{
	static const uint8_t compared[] = { DWARF_SP, DWARF_PC, DWARF_RDI, DWARF_RSI, DWARF_RDX };
	for (size_t i = 0; i < ARRAY_SIZE(compared); i++)
		if (regs_has(regs, compared[i]) && regs_has(&thread->regs, compared[i]) &&
		    regs->value[compared[i]] != thread->regs.value[compared[i]])
			return false;
	return thread_is_blocked(thread);
}

int thread_namespace_id(struct thread *thread)
{
	if (!thread->namespace_tid)
		thread->namespace_tid =
			thread->process->in_pid_namespace
				? procfs_namespace_id(thread->process->pid, thread->tid)
				: thread->tid;
	return thread->namespace_tid;
}

void thread_set_active(struct thread *thread)
{
	if (!thread->active)
		vec_push(&thread->process->active, thread);
	thread->active = true;
}

void thread_set_idle(struct thread *thread)
{
	thread->active = false;
	proc_file_close(&thread->stat_file);
	proc_file_close(&thread->syscall_file);
	perf_close(thread->perf.own);
	thread->perf.own = NULL;
}

void thread_free(struct thread *thread)
{
	struct targets *targets = thread->process->targets;
	if (targets_thread(targets, thread->tid) == thread)
		map_remove(&targets->by_tid, (uint64_t)thread->tid, 0);
	thread_set_idle(thread);
	proc_file_close(&thread->schedstat_file);
	sleeper_close_files(thread);
	vec_fini(&thread->account.run.unpaid);
	vec_fini(&thread->backtrace.frames);
	wait_clear(&thread->wait);
	free(thread->python_name);
	free(thread);
}

static struct thread *thread_new(struct process *process, int tid)
{
	struct thread *thread = must_malloc(sizeof(*thread));
	*thread = (struct thread){ .process = process,
				   .id = ++process->targets->last_id,
				   .tid = tid,
				   .start = process->targets->previous,
				   .listed = true,
				   .call.number = NO_CALL };
	wait_clear(&thread->wait);
	return thread;
}

static bool add_thread(struct process *process, int tid)
{
	struct targets *targets = process->targets;
	struct thread *thread = thread_new(process, tid);
	// In this order, a thread that is asleep cannot run without adding to the count.
	if (!thread_read_count(thread) || !thread_read_stat(thread) ||
	    task_is_dead(&thread->stat)) {
		process->known_cpu_ns -= thread->count.cpu_ns;
		process->switches -= thread->count.runs;
		thread_free(thread);
		return false;
	}
	bool is_old = process->is_bystander ||
		      (targets->current.tick == 0 && !targets->config->command_pid);
	if (is_old || (tid == process->pid && process->earlier_cpu_ns)) {
		thread->first_cpu_ns = is_old ? thread->count.cpu_ns
					      : MIN(process->earlier_cpu_ns, thread->count.cpu_ns);
		thread->account.divided_ns = thread->first_cpu_ns;
		thread->first_system_ns = thread->stat.system_ns;
	}
	thread->progress.counted_cpu_ns = thread->first_cpu_ns;
	thread->may_have_forked = true;
	thread->first_runs = thread->stat.state == 'S' ? thread->count.runs : 0;
	map_put_pointer(&targets->by_tid, (uint64_t)tid, 0, thread);
	vec_push(&process->threads, thread);
	thread_set_active(thread);
	return true;
}

// Once its leader has ended, the pid may be another process's.
static bool has_lost_its_pid(const struct process *process)
{
	const struct thread *leader = targets_thread(process->targets, process->pid);
	struct task_stat stat;
	return process->threads.len && (!leader || leader->ended) &&
	       process_stat_read(process->pid, &stat) && stat.start_ns != process->stat.start_ns;
}

void process_list_threads(struct process *process)
{
	scoped_vec struct ids tids = { 0 };
	procfs_threads(process->pid, &tids);
	if (has_lost_its_pid(process))
		tids.len = 0;
	process->relist = false;
	process->dead_threads = 0;
	vec_each(thread, &process->threads)
		(*thread)->listed = false;
	vec_each(tid, &tids) {
		struct thread *known = targets_thread(process->targets, *tid);
		if (known && known->process == process && !known->ended)
			known->listed = true;
		else if (!add_thread(process, *tid))
			process->dead_threads++;
	}
	vec_each(thread, &process->threads)
		if (!(*thread)->listed)
			thread_set_active(*thread);
}

struct thread *process_thread_of_sample(struct process *process, int tid)
{
	struct targets *targets = process->targets;
	struct thread *thread = targets_thread(targets, tid);
	if (thread && thread->process == process)
		return thread;
	if (!process->ended && add_thread(process, tid))
		return vec_last(&process->threads);
	vec_each(ended, &process->threads)
		if ((*ended)->tid == tid)
			return *ended;
	thread = thread_new(process, tid);
	memcpy(thread->stat.name, process->stat.name, sizeof(thread->stat.name));
	thread->ended = targets->has_ended = true;
	vec_push(&process->threads, thread);
	return thread;
}

struct thread *process_thread_by_own_id(struct process *process, int namespace_tid)
{
	struct thread *found = targets_thread(process->targets, namespace_tid);
	if (!process->in_pid_namespace)
		return found && found->process == process && !found->ended ? found : NULL;
	vec_each(thread, &process->threads)
		if (!(*thread)->ended && thread_namespace_id(*thread) == namespace_tid)
			return *thread;
	return NULL;
}

bool process_has_thread_now(const struct process *process, int namespace_tid)
{
	scoped_vec struct ids tids = { 0 };
	struct task_stat stat;
	if (!procfs_threads(process->pid, &tids))
		return true;
	vec_each(tid, &tids)
		if ((process->in_pid_namespace ? procfs_namespace_id(process->pid, *tid) : *tid) ==
		    namespace_tid)
			return task_stat_read(process->pid, *tid, &stat) && !task_is_dead(&stat);
	return false;
}

// A thread that is exiting has no memory, and one in execve has only part of its new layout.
static bool shows_image(const struct task_stat *stat)
{
	return stat->is_kernel_thread || (stat->virtual_bytes && stat->image[0]);
}

bool process_has_execed(const struct process *process, const struct task_stat *stat)
{
	return stat->virtual_bytes &&
	       memcmp(stat->image, process->stat.image, sizeof(stat->image)) != 0;
}

static bool find_live_thread(struct process *process)
{
	process->live_tid = process->pid;
	if (!process_stat_read(process->pid, &process->stat))
		return false;
	if (!task_is_dead(&process->stat))
		return shows_image(&process->stat);
	scoped_vec struct ids tids = { 0 };
	procfs_threads(process->pid, &tids);
	vec_each(tid, &tids) {
		struct task_stat stat;
		if (task_stat_read(process->pid, *tid, &stat) && shows_image(&stat)) {
			memcpy(process->stat.image, stat.image, sizeof(stat.image));
			process->live_tid = *tid;
			return true;
		}
	}
	return false;
}

static void describe(struct process *process)
{
	struct targets *targets = process->targets;
	struct error why;
	process->readable = process_source_open(process, &why);
	if (!process->readable)
		process->refusal = memcpy(must_malloc(sizeof(why)), &why, sizeof(why));
	if (!process->readable && !process->is_bystander && why.errnum != ESRCH)
		notes_add(&targets->notes,
			  why.errnum == ENOEXEC ? "unsupported-process" : "unreadable-process",
			  "%s", why.text);
	scoped_text command = { 0 };
	if (!process->risk.memory_blocked)
		procfs_command(process->live_tid, targets->config->no_args || process->is_bystander,
			       &command);
	process->command = must_strdup(command.len ? command.at : process->stat.name);
	process->rank = process->readable && !process->is_bystander && !process->risk.memory_blocked
				? rank_of_process(process->live_tid)
				: UNKNOWN;
	process->in_pid_namespace = access_in_other_namespace(process->live_tid, "pid");
}

static struct process *process_new(struct targets *targets, struct origin origin)
{
	struct process *process = must_malloc(sizeof(*process));
	*process = (struct process){
		.targets = targets,
		.id = ++targets->last_id,
		.parent_id = origin.parent_id,
		.pid = origin.pid,
		.exit_status = UNKNOWN,
		.start = targets->previous,
		.is_bystander = origin.is_bystander,
		.earlier_cpu_ns = origin.counted_cpu_ns,
		.memory_fd = -1,
	};
	return process;
}

struct process *process_add_departed(struct targets *targets, struct origin origin,
				     const char *name, int64_t start_ns)
{
	struct process *process = process_new(targets, origin);
	format_array(process->stat.name, "%s", name);
	process->command = must_strdup(name);
	process->rank = UNKNOWN;
	process->found_ns = start_ns;
	process->readable = process->ended = targets->has_ended = true;
	process_source_init(process);
	vec_push(&targets->processes, process);
	return process;
}

struct process *process_add(struct targets *targets, struct origin origin)
{
	int pid = origin.pid;
	struct process *process = process_new(targets, origin);
	if (!find_live_thread(process) || clock_getcpuclockid(pid, &process->cpu_clock) != 0) {
		free(process);
		return NULL;
	}
	process->found_ns = now_ns();
	describe(process);
	// The thread through which it was reached has exited just now, and others may go on.
	if (process->refusal && process->refusal->errnum == ESRCH &&
	    !process->stat.is_kernel_thread && process_stat_read(pid, &process->stat) &&
	    process->stat.thread_count > 1) {
		process_free(process);
		return NULL;
	}
	process_list_threads(process);
	map_put_pointer(&targets->by_pid, (uint64_t)pid, 0, process);
	vec_push(&targets->processes, process);
	return process;
}

void process_free(struct process *process)
{
	if (targets_process(process->targets, process->pid) == process)
		map_remove(&process->targets->by_pid, (uint64_t)process->pid, 0);
	vec_each(thread, &process->threads)
		thread_free(*thread);
	vec_fini(&process->threads);
	vec_fini(&process->active);
	probe_abandon(process);
	vec_fini(&process->gpu.runtimes);
	vec_fini(&process->gpu.queues);
	python_free(process->python.python);
	space_free(process->space);
	text_fini(&process->told_maps);
	map_fini(&process->progress.socket_bytes);
	fd_drop(&process->memory_fd);
	free(process->command);
	free(process->refusal);
	free(process);
}

const struct gpu_devices *targets_gpus(struct targets *targets)
{
	if (!targets->gpus_listed)
		gpu_devices_list(&targets->gpus, targets->config->sysfs ?: "/sys");
	targets->gpus_listed = true;
	return &targets->gpus;
}

void targets_fini(struct targets *targets)
{
	vec_each(process, &targets->processes)
		process_free(*process);
	vec_fini(&targets->processes);
	map_fini(&targets->by_pid);
	map_fini(&targets->by_tid);
	map_fini(&targets->programs);
	notes_fini(&targets->notes);
	gpu_devices_fini(&targets->gpus);
	python_sites_fini(&targets->python_sites);
	module_cache_free(targets->modules);
}

void note_missing_proc_files(struct notes *notes)
{
	const struct proc_features *features = procfs_features();
	if (!features->schedstat)
		notes_add(
			notes, "no-schedstat",
			"/proc has no schedstat, so CPU time comes in steps of 10 ms and idle threads cost more to watch");
	if (!features->children)
		notes_add(
			notes, "no-children-file",
			"/proc lists no children, so psamp scans for them four times a second and misses short ones");
	if (sleepers_are_opaque())
		notes_add(
			notes, "no-syscall-file",
			"/proc has no syscall file and no wchan, so psamp must stop a blocked thread to see its stack, and proves no deadlock");
	else if (!features->syscall)
		notes_add(
			notes, "no-syscall-file",
			"/proc has no syscall file, so blocked threads have stacks only in futex, sleep and wait calls");
}
