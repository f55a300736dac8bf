#include "cli/signals.h"

#include "core/base.h"

static sigset_t handled(void)
{
	const int signals[] = { SIGINT,	  SIGTERM, SIGHUP,  SIGQUIT, SIGUSR1, SIGUSR2,
				SIGRTMIN, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGNAL_TO_SAVE };
	sigset_t set;
	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaddset(&set, signals[i]);
	return set;
}

void signals_block(sigset_t *original)
{
	// Also any other that the command sends to its process group, and those of a failed write.
	static const int faults[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT };
	sigset_t set;
	sigfillset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigdelset(&set, faults[i]);
	sigprocmask(SIG_BLOCK, &set, original);
}

void signals_mask(int how, int signal, sigset_t *before)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, signal);
	pthread_sigmask(how, &set, before);
}

static void do_nothing(int signal)
{
}

void signal_only_interrupts(int signal, struct sigaction *before)
{
	sigaction(signal, &(struct sigaction){ .sa_handler = do_nothing }, before);
}

int signals_open(void)
{
	// While it is ignored, the kernel reaps children itself and their status is lost.
	signal(SIGCHLD, SIG_DFL);
	sigset_t set = handled();
	return signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
}

bool signals_next(int fd, struct signalfd_siginfo *info)
{
	return read(fd, info, sizeof(*info)) == sizeof(*info);
}

bool signal_is_job_stop(int signal)
{
	return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
}

bool signal_asks_to_end(int signal)
{
	return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;
}

bool signals_end_is_pending(void)
{
	sigset_t pending;
	sigpending(&pending);
	for (int signal = 1; signal < SIGRTMIN; signal++)
		if (signal_asks_to_end(signal) && sigismember(&pending, signal))
			return true;
	return false;
}

bool signal_is_overtaken(int signal)
{
	sigset_t pending;
	sigpending(&pending);
	if (signal == SIGCONT)
		return sigismember(&pending, SIGTSTP) || sigismember(&pending, SIGTTIN) ||
		       sigismember(&pending, SIGTTOU);
	return signal_is_job_stop(signal) && sigismember(&pending, SIGCONT);
}

bool signals_raise_default_if(int number, bool (*still_due)(int pid), int pid)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, number);
	signal(number, SIG_DFL);
	raise(number);
	if (still_due && !still_due(pid)) {
		sigtimedwait(&set, NULL, &(struct timespec){ 0 });
		return false;
	}
	pthread_sigmask(SIG_UNBLOCK, &set, NULL);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	return true;
}

void signals_raise_default(int signal)
{
	signals_raise_default_if(signal, NULL, 0);
}
