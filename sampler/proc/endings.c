#include "sampler/proc/endings.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include "sampler/proc/oom.h"
#include "sampler/proc/procfs.h"

// The first version of the kernel's struct pidfd_info, which few systems' headers have.
struct pidfd_facts {
	uint64_t mask, cgroup;
	uint32_t ids[11];
	int32_t wait_status;
};
#define PIDFD_GET_FACTS _IOWR(0xff, 11, struct pidfd_facts)
#define FACT_OF_EXIT (1U << 3)

struct fate {
	struct proc_file pidfd;
	bool is_noted;
	int wait_status;
};

static void fate_fini(void *fate)
{
	proc_file_close(&((struct fate *)fate)->pidfd);
}

static struct fate *fate_of(const struct process *process)
{
	static const struct part part = { sizeof(struct fate), fate_fini };
	return process_part(process, &part);
}

void ending_prepare(struct process *process)
{
	static enum {
		UNTRIED,
		SERVES,
		USELESS
	} pidfds;
	if (process->is_bystander)
		return;
	oom_watch(process);
	int fd = pidfds == USELESS ? -1 : (int)syscall(SYS_pidfd_open, process->pid, 0);
	if (fd < 0)
		return;
	if (pidfds == UNTRIED) {
		struct pidfd_facts facts = { 0 };
		pidfds = ioctl(fd, PIDFD_GET_FACTS, &facts) == 0 || errno == ESRCH ? SERVES
										   : USELESS;
	}
	if (pidfds == USELESS || !proc_file_keep(&fate_of(process)->pidfd, fd))
		close(fd);
}

void ending_close_files(struct process *process)
{
	fate_fini(fate_of(process));
}

void ending_note(struct process *process, int wait_status)
{
	fate_of(process)->is_noted = true;
	fate_of(process)->wait_status = wait_status;
}

// Without the right to trace, the field reads 0.
static int status_in(const struct task_stat *stat, bool may_trace)
{
	return stat->wait_status || (may_trace && procfs_features()->full_stat) ? stat->wait_status
										: STATUS_UNKNOWN;
}

// In this order, since the pidfd has it from the moment that the zombie goes.
static int read_status(const struct process *process)
{
	const struct fate *fate = fate_of(process);
	struct task_stat stat;
	struct pidfd_facts facts = { .mask = FACT_OF_EXIT };
	int status = fate->is_noted ? fate->wait_status : STATUS_UNKNOWN;
	if (!fate->is_noted && process_stat_read(process->pid, &stat) && task_is_dead(&stat) &&
	    stat.start_ns == process->stat.start_ns)
		status = status_in(&stat, process->readable);
	if (status == STATUS_UNKNOWN && fate->pidfd.fd_plus_one &&
	    ioctl(fate->pidfd.fd_plus_one - 1, PIDFD_GET_FACTS, &facts) == 0 &&
	    facts.mask & FACT_OF_EXIT)
		status = facts.wait_status;
	return status;
}

static bool is_by_sigkill(int status)
{
	return status != STATUS_UNKNOWN && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

struct ending ending_of(struct process *process)
{
	struct ending ending = { .wait_status =
					 process->execed ? STATUS_UNKNOWN : read_status(process) };
	if (is_by_sigkill(ending.wait_status) && oom_claim(process))
		ending.memory = MEMORY_LIKELY;
	return ending;
}

struct ending ending_of_zombie(struct process *parent, const struct task_stat *stat)
{
	struct ending ending = { .wait_status = status_in(stat, parent->readable) };
	if (is_by_sigkill(ending.wait_status))
		ending.memory = oom_claim(parent)		   ? MEMORY_LIKELY
				: oom_came_before_watching(parent) ? MEMORY_POSSIBLE
								   : MEMORY_BLAMELESS;
	return ending;
}
