#include "sampler/job/terminate.h"

#include <signal.h>

#include "core/fd_budget.h"

// The namer may hold the last free descriptors for a moment.
#define SHORTAGE_PATIENCE_NS SECOND

static void list_living(const struct ids *spared, struct ids *living)
{
	scoped_vec struct ids pids = { 0 };
	procfs_children(getpid(), 0, &pids);
	for (size_t i = 0; i < pids.len; i++)
		if (!ids_contain(spared, pids.at[i]))
			procfs_children(pids.at[i], 0, &pids);
	living->len = 0;
	vec_each(pid, &pids) {
		struct task_stat stat;
		if (!ids_contain(spared, *pid) && process_stat_read(*pid, &stat) &&
		    (!task_is_dead(&stat) || stat.thread_count > 1))
			vec_push(living, *pid);
	}
}

size_t signal_descendants(const struct ids *spared, int signal)
{
	// All are listed first, so that none slips away to another parent in between.
	scoped_vec struct ids living = { 0 };
	for (int64_t end_ns = now_ns() + SHORTAGE_PATIENCE_NS;; usleep(1000)) {
		uint64_t shortages = fd_shortages(FD_FOR_PROC);
		list_living(spared, &living);
		if (fd_shortages(FD_FOR_PROC) == shortages || now_ns() > end_ns)
			break;
	}
	size_t count = 0;
	vec_each(pid, &living)
		count += kill(*pid, signal) == 0;
	return count;
}
