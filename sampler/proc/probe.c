#include "sampler/proc/probe.h"

#include <fcntl.h>
#include <pthread.h>

#include "core/thread.h"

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

void probe_memory(struct process *process)
{
	struct process_risk *risk = &process->risk;
	if (risk->memory_blocked) {
		risk->memory_blocked = pthread_tryjoin_np(risk->prober, NULL) != 0;
		vec_each(thread, &process->threads)
			(*thread)->settled &= risk->memory_blocked;
		return;
	}
	if (thread_create(&risk->prober, NULL, read_command_line,
			  (void *)(intptr_t)process->live_tid) != 0)
		return;
	struct timespec deadline = timespec_of(clock_ns(CLOCK_REALTIME) + PATIENCE_NS);
	risk->memory_blocked = pthread_timedjoin_np(risk->prober, NULL, &deadline) != 0;
	if (risk->memory_blocked)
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

void probe_abandon(struct process *process)
{
	if (process->risk.memory_blocked)
		pthread_detach(process->risk.prober);
	process->risk.memory_blocked = false;
}
