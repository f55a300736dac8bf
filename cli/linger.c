#include "cli/linger.h"

#include <errno.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/time.h>

#include "cli/signals.h"

#define HURRIED_PATIENCE_NS (2 * SECOND)
#define BRIEF_MS 10

static struct {
	int64_t deadline_ns, idle_ns;
} limit = { FOREVER, FOREVER };

void linger_limit(int64_t deadline_ns, int64_t idle_ns)
{
	limit.deadline_ns = MIN(limit.deadline_ns, deadline_ns);
	limit.idle_ns = MIN(limit.idle_ns, idle_ns);
}

void linger_hurry(void)
{
	linger_limit(0, FOREVER);
}

bool linger_is_over(int64_t progress_ns)
{
	// No thread is held and no command is left to follow, so Ctrl-Z in a pager may stop psamp.
	sigset_t pending;
	sigpending(&pending);
	if (sigismember(&pending, SIGTSTP))
		signals_raise_default(SIGTSTP);
	if (signals_end_is_pending())
		linger_hurry();
	int64_t idle_ns = now_ns() - progress_ns;
	return idle_ns >= HURRIED_PATIENCE_NS &&
	       (now_ns() >= limit.deadline_ns || idle_ns >= limit.idle_ns);
}

int linger_in_background(const struct ids *fds)
{
	int pid = fork();
	if (pid != 0)
		return pid;
	prctl(PR_SET_NAME, "psamp-writer");
	scoped_vec struct ids all = { 0 };
	procfs_list(&all, "self/fd");
	vec_each(fd, &all)
		if (!ids_contain(fds, *fd))
			close(*fd);
	signals_mask(SIG_UNBLOCK, SIGTERM, NULL);
	return 0;
}

ssize_t write_briefly(int fd, const void *bytes, size_t size)
{
	if (poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, BRIEF_MS) == 0)
		return 0;
	struct sigaction action;
	sigset_t mask;
	signal_only_interrupts(SIGALRM, &action);
	signals_mask(SIG_UNBLOCK, SIGALRM, &mask);
	// It repeats, since the first may come before the write has begun.
	struct timeval period = { .tv_usec = BRIEF_MS * 1000L };
	setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL);
	ssize_t wrote = write(fd, bytes, size);
	int errnum = errno;
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	sigaction(SIGALRM, &action, NULL);
	errno = errnum;
	return wrote < 0 && (errnum == EINTR || errnum == EAGAIN) ? 0 : wrote;
}
