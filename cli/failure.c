#include "cli/failure.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "cli/keeper.h"
#include "cli/linger.h"
#include "cli/own_files.h"
#include "cli/printer.h"
#include "cli/screen.h"
#include "cli/signals.h"
#include "core/thread.h"

enum {
	EXEC_TRIES = 20
};

static const struct {
	int signal;
	const char *reason;
} faults[] = {
	{ SIGSEGV, "segmentation fault" },
	{ SIGBUS, "bus error" },
	{ SIGILL, "illegal instruction" },
	{ SIGFPE, "arithmetic error" },
	{ SIGABRT, "aborted" },
};

// All that a failure needs is set up beforehand.
static struct {
	const struct settings *settings;
	const struct job *job;
	const struct recording *recording;
	int pid; // 0 while nothing is guarded; a child has another
	char *program;
	VEC(char *) environment;
	_Atomic(const char *) reason;
	struct handover handover;
	char variable[HANDOVER_VARIABLE_BYTES];
	char signal_stack[SIGNAL_STACK_BYTES];
} guard;

static void __attribute__((noreturn)) give_up(const char *reason, const char *rest)
{
	screen_leave();
	char line[256];
	format_array(line, "psamp: %s%s\n", reason, rest);
	write_briefly(STDERR_FILENO, line, strlen(line));
	_exit(guard.settings->command == RUN ? EXIT_RUN_FAILED : EXIT_FAILED);
}

static void pass_on(int fd)
{
	fcntl(fd, F_SETFD, 0);
}

static void note_recording(struct handover *handover, const struct recording *recording)
{
	handover->saved = recording->saved;
	handover->failed_on = recording->failed_on;
}

static void fill_handover(struct handover *handover)
{
	const struct settings *settings = guard.settings;
	handover->pid = guard.pid;
	handover->command = settings->command;
	format_array(handover->reason, "%s", guard.reason);
	handover->timeout_ns = settings->timeout_ns;
	handover->stall_timeout_ns = settings->stall_timeout_ns;
	handover->kill_after_ns = settings->kill_after_ns;
	handover->fail_on = settings->fail_on;
	handover->catch_crash = settings->catch_crash;
	handover->journal = NO_JOURNAL_FILE;
	if (guard.recording) {
		note_recording(handover, guard.recording);
		handover->journal = guard.recording->file;
		pass_on(handover->journal.fd);
		pass_on(handover->journal.spare_fd);
		output_abandon(&guard.recording->output);
	}
	if (!guard.job)
		return;
	handover->job = *guard.job;
	pass_on(guard.job->witness.channel);
	vec_each(pid, &guard.job->spared)
		if (handover->spared_count < ARRAY_SIZE(handover->spared))
			handover->spared[handover->spared_count++] = *pid;
	// The sampler may have reaped the command, and not lived to tell.
	launch_recall_exit(&handover->job.exited, &handover->job.exit_status,
			   &handover->job.exit_signal);
}

static void __attribute__((noreturn)) become_keeper(void)
{
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, NULL);
	printer_settle();
	fill_handover(&guard.handover);
	handover_encode(&guard.handover, guard.variable);
	// The whole machine may be short of memory for a moment.
	for (int tries = 0; tries < EXEC_TRIES; tries++, usleep(50000))
		execve(guard.program, guard.settings->argv, guard.environment.at);
	give_up(guard.reason, "; psamp cannot go on, and leaves its target running");
}

static bool is_main_thread(void)
{
	return syscall(SYS_gettid) == guard.pid;
}

// Tracees outlive an exec by the thread that traces them, so it is always the main thread's job.
static void alert_main_thread(const char *reason)
{
	atomic_compare_exchange_strong(&guard.reason, &(const char *){ NULL }, reason);
	syscall(SYS_tgkill, guard.pid, guard.pid, SIGNAL_OF_FAILURE);
}

static void __attribute__((noreturn)) fail_here(const char *reason)
{
	if (getpid() != guard.pid)
		give_up(reason, "");
	atomic_compare_exchange_strong(&guard.reason, &(const char *){ NULL }, reason);
	if (is_main_thread())
		become_keeper();
	alert_main_thread(reason);
	for (;;)
		pause();
}

static void on_fault(int signal, siginfo_t *info, void *context)
{
	if (getpid() != guard.pid)
		signals_raise_default(signal);
	size_t which = 0;
	while (faults[which].signal != signal)
		which++;
	// One that was merely sent can wait until the main thread has passed on what it has read.
	if (info->si_code <= 0 && signal != SIGNAL_OF_FAILURE)
		alert_main_thread(faults[which].reason);
	else
		fail_here(faults[which].reason);
}

static void on_exit_call(void)
{
	if (getpid() == guard.pid)
		fail_here("a library gave up");
}

static void on_no_memory(void)
{
	fail_here("out of memory");
}

void failure_init(const struct settings *settings)
{
	guard.settings = settings;
	on_out_of_memory = on_no_memory;
}

void failure_guard(const struct job *job)
{
	guard.job = job;
	guard.program = own_program();
	vec_push(&guard.environment, guard.variable);
	for (char **entry = environ; *entry; entry++)
		vec_push(&guard.environment, *entry);
	vec_push(&guard.environment, NULL);
	prctl(PR_GET_NAME, guard.handover.name);
	guard.pid = getpid();
	atexit(on_exit_call);
	sigaltstack(&(stack_t){ .ss_sp = guard.signal_stack, .ss_size = SIGNAL_STACK_BYTES }, NULL);
	struct sigaction action = { .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK };
	sigfillset(&action.sa_mask);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		sigaction(faults[i].signal, &action, NULL);
		signals_mask(SIG_UNBLOCK, faults[i].signal, NULL);
	}
}

void failure_guard_recording(const struct recording *recording)
{
	if (!recording && guard.recording)
		note_recording(&guard.handover, guard.recording);
	guard.recording = recording;
}

void failure_unguard(void)
{
	guard.pid = 0;
}
