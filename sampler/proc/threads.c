#include "sampler/proc/threads.h"

#include "sampler/proc/sleeper.h"

static void close_files(void *state)
{
	struct live_thread *live = state;
	proc_file_close(&live->schedstat_file);
	proc_file_close(&live->stat_file);
	proc_file_close(&live->syscall_file);
	proc_file_close(&live->status_file);
}

struct live_thread *live_thread(const struct thread *thread)
{
	static const struct part part = { sizeof(struct live_thread), close_files };
	return thread_part(thread, &part);
}

static void live_process_fini(void *state)
{
	vec_fini(&((struct live_process *)state)->active);
}

struct live_process *live_process(const struct process *process)
{
	static const struct part part = { sizeof(struct live_process), live_process_fini };
	return process_part(process, &part);
}

void thread_close_files(struct thread *thread)
{
	close_files(live_thread(thread));
	sleeper_close_files(thread);
}

static bool read_schedstat(struct thread *thread, struct run_count *count)
{
	char text[96], *cursor = text;
	if (!proc_file_read(&live_thread(thread)->schedstat_file, thread->process->pid, thread->tid,
			    "schedstat", text, sizeof(text)))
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
	if (stat.state == 'R' || process_has_execed(thread->process, &stat))
		sighting_unsettle(thread);
	return true;
}

static bool read_count(struct thread *thread)
{
	struct run_count count = { 0 };
	if (!(procfs_features()->schedstat ? read_schedstat : read_count_without_schedstat)(thread,
											    &count))
		return false;
	// A thread that calls execve takes over the leader's id, and brings its own counts: they
	// can be lower, and its runs can be the very same.
	if (count.runs <= thread->count.runs && count.cpu_ns != thread->count.cpu_ns) {
		sighting_unsettle(thread);
		live_thread(thread)->first_runs = 0;
	}
	live_process(thread->process)->known_cpu_ns += MAX(count.cpu_ns - thread->count.cpu_ns, 0);
	live_process(thread->process)->switches += count.runs - MIN(thread->count.runs, count.runs);
	count.cpu_ns = MAX(count.cpu_ns, thread->count.cpu_ns);
	thread->count = count;
	return true;
}

bool thread_read_count(struct thread *thread)
{
	bool exists = read_count(thread);
	if (!exists || !sighting_stands(thread))
		thread_set_active(thread);
	return exists;
}

bool thread_read_stat(struct thread *thread)
{
	char text[1280];
	struct task_stat stat;
	if (!proc_file_read(&live_thread(thread)->stat_file, thread->process->pid, thread->tid,
			    "stat", text, sizeof(text)) ||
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
	live_process(thread->process)->children_cpu_ns = stat.children_cpu_ns;
	return true;
}

// The file stays open, since this is read while the thread is stopped.
bool thread_read_switches(struct thread *thread, int64_t *voluntary, int64_t *forced)
{
	char text[4 * KIB];
	if (!proc_file_read(&live_thread(thread)->status_file, thread->process->pid, thread->tid,
			    "status", text, sizeof(text)))
		return false;
	// The counts come last, after a list of groups that can have any length.
	scoped_text whole = { 0 };
	if (strlen(text) == sizeof(text) - 1 &&
	    !procfs_read(&whole, "%d/task/%d/status", thread->process->pid, thread->tid))
		return false;
	*voluntary = procfs_number(whole.at ?: text, "voluntary_ctxt_switches:", 10);
	*forced = procfs_number(whole.at ?: text, "nonvoluntary_ctxt_switches:", 10);
	return true;
}

bool thread_is_unmoved(struct thread *thread)
{
	return thread_read_count(thread) && sighting_stands(thread);
}

void thread_set_active(struct thread *thread)
{
	if (!live_thread(thread)->active)
		vec_push(&live_process(thread->process)->active, thread);
	live_thread(thread)->active = true;
}

void thread_set_idle(struct thread *thread)
{
	live_thread(thread)->active = false;
	live_process(thread->process)->idle_may_have_forked |= live_thread(thread)->may_have_forked;
	proc_file_close(&live_thread(thread)->stat_file);
	proc_file_close(&live_thread(thread)->syscall_file);
	proc_file_close(&live_thread(thread)->status_file);
}

static bool add_thread(struct process *process, int tid)
{
	struct targets *targets = process->targets;
	struct thread *thread = thread_new(process, tid);
	// In this order, a thread that is asleep cannot run without adding to the count.
	if (!read_count(thread) || !thread_read_stat(thread) || task_is_dead(&thread->stat)) {
		live_process(process)->known_cpu_ns -= thread->count.cpu_ns;
		live_process(process)->switches -= thread->count.runs;
		thread_free(thread);
		return false;
	}
	bool is_old = process->is_bystander ||
		      (targets->current.tick == 0 && !targets->config->command_pid);
	if (is_old || (tid == process->pid && live_process(process)->earlier_cpu_ns)) {
		thread->first_cpu_ns =
			is_old ? thread->count.cpu_ns
			       : MIN(live_process(process)->earlier_cpu_ns, thread->count.cpu_ns);
		thread->first_system_ns = thread->stat.system_ns;
		thread->first_waited_ns = thread->count.waited_ns;
		thread->first_minor_faults = thread->stat.minor_faults;
		thread->first_major_faults = thread->stat.major_faults;
	}
	if (process->in_pid_namespace)
		thread->seen.own_tid = procfs_namespace_id(process->pid, tid);
	live_thread(thread)->may_have_forked = live_thread(thread)->listed = true;
	live_thread(thread)->first_runs = thread->stat.state == 'S' ? thread->count.runs : 0;
	thread_list(thread);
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
	live_process(process)->relist = false;
	live_process(process)->dead_threads = 0;
	vec_each(thread, &process->threads)
		live_thread(*thread)->listed = false;
	vec_each(tid, &tids) {
		struct thread *known = targets_thread(process->targets, *tid);
		if (known && known->process == process && !known->ended)
			live_thread(known)->listed = true;
		else if (!add_thread(process, *tid))
			live_process(process)->dead_threads++;
	}
	vec_each(thread, &process->threads)
		if (!live_thread(*thread)->listed)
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
	thread->seen.own_tid = process->in_pid_namespace ? 0 : tid;
	thread->ended = targets->has_ended = true;
	vec_push(&process->threads, thread);
	return thread;
}

bool process_has_thread_now(const struct process *process, int own_tid)
{
	scoped_vec struct ids tids = { 0 };
	struct task_stat stat;
	if (!procfs_threads(process->pid, &tids))
		return true;
	vec_each(tid, &tids)
		if ((process->in_pid_namespace ? procfs_namespace_id(process->pid, *tid) : *tid) ==
		    own_tid)
			return task_stat_read(process->pid, *tid, &stat) && !task_is_dead(&stat);
	return false;
}

bool thread_has_new_sibling(const struct thread *thread)
{
	const struct process *process = thread->process;
	return (size_t)thread->stat.thread_count >
	       process->threads.len + live_process(process)->dead_threads;
}
