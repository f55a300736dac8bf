#include "sampler/proc/outline.h"

#include <inttypes.h>
#include <sys/sysmacros.h>

#include "diagnose/thresholds.h"
#include "sampler/proc/access.h"
#include "sampler/proc/descriptor.h"

enum {
	MAX_DEPTH = 64
};

static bool has_process(const struct outline *outline, int pid)
{
	vec_each(process, &outline->processes)
		if (process->pid == pid)
			return true;
	return false;
}

// Fills in all but the channel. Its CPU time is the total so far.
static bool read_thread(int pid, struct outline_thread *thread)
{
	struct task_stat stat;
	scoped_text text = { 0 };
	if (!task_stat_read(pid, thread->tid, &stat) || task_is_dead(&stat))
		return false;
	format_array(thread->name, "%s", stat.name);
	thread->state = task_state(&stat);
	thread->cpu_ns = procfs_features()->schedstat && procfs_read(&text, "%d/task/%d/schedstat",
								     pid, thread->tid)
				 ? strtoll(text_string(&text), NULL, 10)
				 : stat.user_ns + stat.system_ns;
	return true;
}

static void add_process(struct outline *outline, int pid, int depth, bool no_args)
{
	struct task_stat stat;
	if (pid == getpid() || has_process(outline, pid) || !process_stat_read(pid, &stat))
		return;
	struct outline_process process = { pid, .depth = depth };
	scoped_vec struct ids tids = { 0 };
	procfs_threads(pid, &tids);
	bool may_block = false;
	vec_each(tid, &tids) {
		struct outline_thread thread = { .tid = *tid };
		if (read_thread(pid, &thread))
			vec_push(&process.threads, thread);
		may_block |= thread.state == STATE_UNINTERRUPTIBLE;
	}
	// The command line is in its memory, whose lock such a thread may hold.
	scoped_text command = { 0 };
	if (process.threads.len && !may_block)
		procfs_command(process.threads.at[0].tid, no_args, &command);
	process.command = must_strdup(command.len ? command.at : stat.name);
	process.is_zombie = !process.threads.len;
	vec_push(&outline->processes, process);
}

static void add_family(struct outline *outline, int pid, const struct sampler_config *config)
{
	struct member {
		int pid, depth;
	};
	scoped_vec VEC(struct member) stack = { 0 };
	vec_push(&stack, { pid, 0 });
	while (stack.len) {
		struct member next = stack.at[--stack.len];
		scoped_vec struct ids children = { 0 };
		size_t before = outline->processes.len;
		add_process(outline, next.pid, next.depth, config->no_args);
		if (outline->processes.len > before && !config->no_children &&
		    next.depth < MAX_DEPTH)
			procfs_children(next.pid, 0, &children);
		while (children.len)
			vec_push(&stack, { children.at[--children.len], next.depth + 1 });
	}
}

static void read_again(struct outline_process *process)
{
	scoped_text channel = { 0 };
	size_t kept = 0;
	vec_each(thread, &process->threads) {
		int64_t before_ns = thread->cpu_ns;
		if (!read_thread(process->pid, thread))
			continue;
		thread->cpu_ns = MAX(thread->cpu_ns - before_ns, 0);
		process->cpu_ns += thread->cpu_ns;
		if (procfs_read(&channel, "%d/task/%d/wchan", process->pid, thread->tid) &&
		    !same_string(channel.at, "0"))
			format_array(thread->channel, "%s", text_string(&channel));
		process->threads.at[kept++] = *thread;
	}
	process->threads.len = kept;
}

// From "fd:01:131". Yama leaves a process's descriptors readable, but another user's are not.
static char *name_file(int pid, char *identity)
{
	unsigned major = (unsigned)strtoul(identity, &identity, 16);
	unsigned minor = (unsigned)strtoul(identity + (*identity == ':'), &identity, 16);
	uint64_t inode = strtoull(identity + (*identity == ':'), NULL, 10);
	scoped_vec struct ids fds = { 0 };
	procfs_list(&fds, "%d/fd", pid);
	struct descriptor file;
	vec_each(fd, &fds)
		if (descriptor_identify(pid, *fd, &file) && file.inode == inode &&
		    file.device == makedev(major, minor))
			return must_strdup(file.link);
	return must_format("inode %" PRIu64 " of device %u:%u", inode, major, minor);
}

// "1: FLOCK  ADVISORY  WRITE 4242 fd:01:131 0 EOF", and then each waiter with "->" after the
// number.
static void add_locks(struct outline *outline)
{
	scoped_text text = { 0 };
	procfs_read(&text, "locks");
	int holder = 0;
	for (char *lines = text.at, *line; (line = strsep(&lines, "\n"));) {
		char *fields[7], *rest;
		for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
			fields[i] = strtok_r(i ? NULL : line, " ", &rest);
		if (!fields[6])
			continue;
		if (!same_string(fields[1], "->")) {
			holder = (int)strtol(fields[4], NULL, 10);
			continue;
		}
		struct outline_lock lock = { (int)strtol(fields[5], NULL, 10), .holder = holder };
		if (!has_process(outline, lock.waiter) && !has_process(outline, holder))
			continue;
		struct task_stat stat;
		if (process_stat_read(holder, &stat) && !task_is_dead(&stat))
			format_array(lock.holder_name, "%s", stat.name);
		lock.file = name_file(lock.waiter, fields[6]);
		vec_push(&outline->locks, lock);
	}
}

void outline_read(struct outline *outline, const struct sampler_config *config)
{
	*outline = (struct outline){ 0 };
	int64_t start_ns = now_ns();
	struct error ignored;
	vec_each(given, &config->pids) {
		int pid = *given;
		if (access_check_pid(&pid, &ignored))
			add_family(outline, pid, config);
	}
	if (!outline->processes.len)
		return;
	usleep(DUMP_IDLE_NS / MICROSECOND);
	outline->span_ns = now_ns() - start_ns;
	vec_each(process, &outline->processes)
		read_again(process);
	add_locks(outline);
}

void outline_fini(struct outline *outline)
{
	vec_each(process, &outline->processes) {
		free(process->command);
		vec_fini(&process->threads);
	}
	vec_fini(&outline->processes);
	vec_each(lock, &outline->locks)
		free(lock->file);
	vec_fini(&outline->locks);
}
