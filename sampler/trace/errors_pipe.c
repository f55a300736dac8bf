#include "sampler/trace/errors_pipe.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "sampler/proc/procfs.h"

#define CHECK_PERIOD_NS (500 * MILLISECOND)

// Not by stat(), which would wait for a file system that hangs.
static bool is_open_as(int tid, int fd, const char *own)
{
	char theirs[PATH_MAX];
	return procfs_link(theirs, sizeof(theirs), "%d/fd/%d", tid, fd) && same_string(theirs, own);
}

// A shell keeps it under another number while it redirects.
static bool is_shared(const struct targets *targets, const char *own)
{
	vec_each(process, &targets->processes) {
		int tid = (*process)->live_tid;
		if ((*process)->is_bystander || (*process)->ended)
			continue;
		if (is_open_as(tid, STDERR_FILENO, own))
			return true;
		scoped_vec struct ids fds = { 0 };
		procfs_list(&fds, "%d/fd", tid);
		vec_each(fd, &fds)
			if (is_open_as(tid, *fd, own))
				return true;
	}
	return false;
}

void errors_pipe_tend(struct errors_pipe *pipe, const struct targets *targets)
{
	if (targets->current.ns < pipe->next_check_ns)
		return;
	char own[PATH_MAX];
	struct stat st;
	if (fstat(STDERR_FILENO, &st) < 0 || !(S_ISFIFO(st.st_mode) || S_ISSOCK(st.st_mode)) ||
	    !procfs_link(own, sizeof(own), "self/fd/2")) {
		pipe->next_check_ns = FOREVER;
		return;
	}
	bool is_unshared = !is_shared(targets, own);
	scoped_fd null =
		is_unshared && pipe->was_unshared ? open("/dev/null", O_WRONLY | O_CLOEXEC) : -1;
	if (null >= 0)
		dup2(null, STDERR_FILENO);
	*pipe = (struct errors_pipe){ targets->current.ns + CHECK_PERIOD_NS, is_unshared };
}
