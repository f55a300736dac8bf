#include "sampler/proc/probe.h"

#include <fcntl.h>
#include <pthread.h>

#include "core/thread.h"
#include "sampler/proc/procfs.h"
#include "sampler/proc/standing.h"

#define PATIENCE_NS (100 * MILLISECOND)
enum {
	MAX_THREADS_CHECKED = 256
};

static void *read_command_line(void *tid)
{
	scoped_fd fd = procfs_open(O_RDONLY, "%d/cmdline", (int)(intptr_t)tid);
	char byte;
	return read(fd, &byte, 1) < 0 ? NULL : tid;
}

struct probe {
	pthread_t thread;
	bool is_stuck;
};

static void abandon(void *state)
{
	struct probe *probe = state;
	if (probe->is_stuck)
		pthread_detach(probe->thread);
}

void probe_memory(struct process *process)
{
	static const struct part part = { sizeof(struct probe), abandon };
	struct probe *probe = process_part(process, &part);
	if (probe->is_stuck) {
		process->memory_blocked = probe->is_stuck = pthread_tryjoin_np(probe->thread, NULL);
		vec_each(thread, &process->threads)
			if (!probe->is_stuck)
				sighting_unsettle(*thread);
		return;
	}
	if (thread_create(&probe->thread, NULL, read_command_line,
			  (void *)(intptr_t)process->live_tid) != 0)
		return;
	struct timespec deadline = timespec_of(clock_ns(CLOCK_REALTIME) + PATIENCE_NS);
	process->memory_blocked = probe->is_stuck =
		pthread_timedjoin_np(probe->thread, NULL, &deadline);
	if (probe->is_stuck)
		notes_add(
			&process->targets->notes, "memory-blocked",
			"reading the memory of process %d (%s) blocks in the kernel, so it has no stacks meanwhile",
			process->pid, process->stat.name);
}

void probe_memory_if_stuck(struct process *process)
{
	scoped_vec struct ids tids = { 0 };
	bool stuck = process->stat.state == 'D' || process->stat.thread_count > MAX_THREADS_CHECKED;
	if (!stuck && process->stat.thread_count > 1)
		procfs_list(&tids, "%d/task", process->pid);
	struct task_stat stat;
	vec_each(tid, &tids)
		stuck = stuck || (task_stat_read(process->pid, *tid, &stat) && stat.state == 'D');
	if (stuck)
		probe_memory(process);
}
