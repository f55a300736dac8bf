#include "sampler/proc/processes.h"

#include <errno.h>
#include <sys/resource.h>

#include "sampler/proc/access.h"
#include "sampler/proc/endings.h"
#include "sampler/proc/process_source.h"
#include "sampler/proc/rank.h"
#include "sampler/proc/sleeper.h"

// A thread that is exiting has no memory, and one in execve has only part of its new layout.
static bool shows_image(const struct task_stat *stat)
{
	return stat->is_kernel_thread || (stat->virtual_bytes && stat->image[0]);
}

static bool find_live_thread(struct process *process)
{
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
	if (!process->memory_blocked)
		procfs_command(process->live_tid, targets->config->no_args || process->is_bystander,
			       &command);
	process->command = must_strdup(command.len ? command.at : process->stat.name);
	if (process->readable && !process->is_bystander && !process->memory_blocked)
		process_set_rank(process, rank_of_process(process->live_tid));
	process->in_pid_namespace = access_in_other_namespace(process->live_tid, "pid");
}

static struct process *process_from(struct targets *targets, struct origin origin)
{
	struct process *process = process_new(targets, origin.pid);
	process->parent_id = origin.parent_id;
	process->is_bystander = origin.is_bystander;
	live_process(process)->earlier_cpu_ns = origin.counted_cpu_ns;
	return process;
}

struct process *process_add_departed(struct targets *targets, struct origin origin,
				     const char *name, int64_t start_ns)
{
	struct process *process = process_from(targets, origin);
	format_array(process->stat.name, "%s", name);
	process->command = must_strdup(name);
	live_process(process)->found_ns = start_ns;
	process->readable = process->ended = targets->has_ended = true;
	process_source_init(process);
	vec_push(&targets->processes, process);
	return process;
}

struct process *process_add(struct targets *targets, struct origin origin)
{
	int pid = origin.pid;
	struct process *process = process_from(targets, origin);
	if (!find_live_thread(process) ||
	    clock_getcpuclockid(pid, &live_process(process)->cpu_clock) != 0) {
		process_free(process);
		return NULL;
	}
	live_process(process)->found_ns = now_ns();
	ending_prepare(process);
	describe(process);
	// The thread through which it was reached has exited just now, and others may go on.
	if (process->refusal && process->refusal->errnum == ESRCH &&
	    !process->stat.is_kernel_thread && process_stat_read(pid, &process->stat) &&
	    process->stat.thread_count > 1) {
		process_free(process);
		return NULL;
	}
	process_list_threads(process);
	process_list(process);
	return process;
}

bool process_read_title(struct process *process)
{
	scoped_text title = { 0 };
	if (process->readable && !process->memory_blocked && !process->ended &&
	    !process->is_bystander && !process->targets->config->no_args)
		procfs_command(process->live_tid, false, &title);
	struct task_stat stat;
	if (!title.len || same_string(title.at, process->title ?: process->command) ||
	    !task_stat_read(process->pid, process->live_tid, &stat) ||
	    process_has_execed(process, &stat))
		return false;
	free(process->title);
	process->title = must_strdup(title.at);
	return true;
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

int64_t reaped_cpu_ns(void)
{
	struct rusage reaped = { 0 };
	getrusage(RUSAGE_CHILDREN, &reaped);
	return (reaped.ru_utime.tv_sec + reaped.ru_stime.tv_sec) * SECOND +
	       (reaped.ru_utime.tv_usec + reaped.ru_stime.tv_usec) * MICROSECOND;
}
