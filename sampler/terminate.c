#include "sampler/terminate.h"

#include <signal.h>

size_t signal_descendants(const struct ids *spared, int signal)
{
	// All are listed first, so that none slips away to another parent in between.
	scoped_vec struct ids pids = { 0 };
	procfs_children(getpid(), 0, &pids);
	for (size_t i = 0; i < pids.len; i++)
		if (!ids_contain(spared, pids.at[i]))
			procfs_children(pids.at[i], 0, &pids);
	size_t count = 0;
	vec_each(pid, &pids) {
		struct task_stat stat;
		if (!ids_contain(spared, *pid) && process_stat_read(*pid, &stat) &&
		    (!task_is_dead(&stat) || stat.thread_count > 1))
			count += kill(*pid, signal) == 0;
	}
	return count;
}
