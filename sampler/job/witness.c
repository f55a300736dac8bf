#include "sampler/job/witness.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "sampler/proc/procfs.h"

// systemd and Slurm signal the members of a job one by one.
#define GRACE_NS (10 * MILLISECOND)

static void __attribute__((noreturn)) stand_by(int channel, char *const *title)
{
	prctl(PR_SET_NAME, "signal-witness");
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (; *title; title++)
		memset(*title, 0, strlen(*title));
	// It must keep no pipe open.
	scoped_vec struct ids fds = { 0 };
	procfs_list(&fds, "self/fd");
	vec_each(fd, &fds)
		if (*fd != channel)
			close(*fd);
	for (char signal; recv(channel, &signal, 1, 0) == 1;) {
		sigset_t set;
		sigemptyset(&set);
		sigaddset(&set, signal);
		struct timespec grace = timespec_of(GRACE_NS);
		char saw = sigtimedwait(&set, NULL, &grace) > 0 ? 1 : 0;
		send(channel, &saw, 1, MSG_NOSIGNAL);
	}
	_exit(0);
}

void witness_start(struct witness *witness, char *const *title)
{
	int ends[2];
	*witness = (struct witness){ .channel = -1 };
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return;
	int pid = fork();
	if (pid == 0) {
		close(ends[0]); // which also leaves a descriptor for listing the others
		stand_by(ends[1], title);
	}
	close(ends[1]);
	*witness = (struct witness){ MAX(pid, 0), ends[0] };
}

bool witness_saw(const struct witness *witness, int signal)
{
	char message = (char)signal;
	struct pollfd answer = { .fd = witness->channel, .events = POLLIN };
	return witness->pid && send(witness->channel, &message, 1, MSG_NOSIGNAL) == 1 &&
	       poll(&answer, 1, 1000) == 1 && recv(witness->channel, &message, 1, 0) == 1 &&
	       message;
}

void witness_stop(struct witness *witness)
{
	fd_drop(&witness->channel);
}
