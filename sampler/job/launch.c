#include "sampler/job/launch.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/socket.h>

static struct {
	int pid, exit_status, signal;
	atomic_bool exited;
} command;

static void __attribute__((noreturn))
become_command(const struct launch_request *request, int channel)
{
	char go;
	if (recv(channel, &go, 1, 0) != 1)
		_exit(125);
	for (size_t i = 0; i < request->environment_count; i++)
		putenv((char *)request->environment[i]);
	sigprocmask(SIG_SETMASK, request->signal_mask, NULL);
	// execvp() hands a script that has no #! line to /bin/sh.
	if (!request->workdir || chdir(request->workdir) == 0)
		execvp(request->argv[0], request->argv);
	int errnum = errno;
	// The file is there, so what is missing is the interpreter that it names.
	if (errnum == ENOENT && strchr(request->argv[0], '/') &&
	    access(request->argv[0], F_OK) == 0)
		errnum = ELIBACC;
	send(channel, &errnum, sizeof(errnum), MSG_NOSIGNAL);
	_exit(errnum == ENOENT ? 127 : 126);
}

bool launch_prepare(const struct launch_request *request, struct launch *launch, struct error *err)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail(err, errno, "cannot make a socket pair");
	scoped_fd ours = ends[0], theirs = ends[1];
	// Orphans then stay psamp's descendants: it can find them, and Yama lets it read them.
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	launch->pid = fork();
	if (launch->pid < 0)
		return fail(err, errno, "cannot start a process");
	if (launch->pid == 0) {
		close(ours);
		become_command(request, theirs);
	}
	command.pid = launch->pid;
	launch->channel = fd_take(&ours);
	return true;
}

int launch_release(const struct launch_request *request, struct launch *launch, struct error *err)
{
	scoped_fd channel = fd_take(&launch->channel);
	const char *name = request->argv[0];
	int errnum;
	if (send(channel, "", 1, MSG_NOSIGNAL) != 1 ||
	    recv(channel, &errnum, sizeof(errnum), MSG_WAITALL) != sizeof(errnum))
		return 0;
	if (errnum == ELIBACC)
		error_set(
			err, 0,
			"cannot run %s: its interpreter is missing; check its #! line, and that it has no CRLF line ends",
			name);
	else if (errnum == ENOENT && !strchr(name, '/'))
		error_set(err, 0, "%s: command not found%s", name,
			  access(name, X_OK) == 0
				  ? "; for the file in this folder, put ./ before it"
				  : "");
	else
		error_set(err, errnum, "cannot run %s", name);
	if (errnum == EACCES)
		error_advise(err, "it must be a file that you may execute (chmod +x)");
	return errnum == ENOENT || errnum == ELIBACC ? 127 : 126;
}

void launch_cancel(struct launch *launch)
{
	fd_drop(&launch->channel);
}

void launch_note_exit(const siginfo_t *info)
{
	if (info->si_pid != command.pid || command.exited)
		return;
	command.signal = info->si_code == CLD_EXITED ? 0 : info->si_status;
	command.exit_status = command.signal ? 128 + command.signal : info->si_status;
	command.exited = true;
}

void launch_recall_exit(bool *exited, int *exit_status, int *signal)
{
	if (!command.exited)
		return;
	*exited = true;
	*exit_status = command.exit_status;
	*signal = command.signal;
}
