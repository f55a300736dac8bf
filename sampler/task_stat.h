// What the kernel tells of a thread, as in /proc/PID/stat. A core file has some of it.
#pragma once

#include <signal.h>

#include "core/profile.h"

#define SIGNAL_BIT(signal) ((uint64_t)1 << ((signal)-1))
// By which a program takes orders. Not INT, which every Python and every shell catches.
#define ORDER_SIGNALS                                                                              \
	(SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGUSR1) | SIGNAL_BIT(SIGUSR2) |    \
	 SIGNAL_BIT(SIGALRM))

struct task_stat {
	char name[64];
	char state;
	int parent_pid, thread_count, exit_signal, wait_status;
	bool is_kernel_thread, is_exiting, has_not_execed;
	int64_t user_ns, system_ns, children_cpu_ns;
	int64_t start_ns; // since boot
	int64_t minor_faults, major_faults, resident_pages;
	uint64_t virtual_bytes;
	uint64_t image[3]; // changes with each exec; image[2] is 0 without the right to trace
	uint64_t blocked_signals, ignored_signals, caught_signals; // bit N - 1 for signal N
	int processor;						   // where it ran last
};

// A wait status as a shell shows it.
static inline int shell_status(int status)
{
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static inline enum thread_state task_state(const struct task_stat *stat)
{
	if (stat->state == 'R')
		return STATE_RUNNING;
	if (stat->state == 'D')
		return STATE_UNINTERRUPTIBLE;
	return stat->state == 'T' || stat->state == 't' ? STATE_STOPPED : STATE_SLEEPING;
}

static inline bool task_is_dead(const struct task_stat *stat)
{
	return stat->state == 'Z' || stat->state == 'X';
}
