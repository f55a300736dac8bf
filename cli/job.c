#include "cli/job.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "cli/linger.h"
#include "cli/printer.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "core/io.h"
#include "sampler/job/terminate.h"
#include "sampler/proc/rank.h"

#define POLL_NS (5 * MILLISECOND)
#define KILL_PATIENCE_NS (2 * SECOND)

// Between the two psamps of --sudo. The first five go to the parent, and the rest come from it.
struct message {
	enum {
		START,
		PASS_TERM,
		END_TREE,
		DONE,
		FAILED,
		STARTED,
		TREE_ENDED,
		EXITED,
		REQUEST
	} kind;
	int value, signal;
	bool saved, tree_ended; // of FAILED
};

static void send_message(int fd, struct message message)
{
	write_all(fd, &message, sizeof(message));
}

static bool is_readable(int fd, int64_t timeout_ns)
{
	struct timespec timeout = timespec_of(timeout_ns);
	return ppoll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, &timeout, NULL) > 0;
}

static void set_exited(struct job *job, int status, int signal)
{
	job->exited = true;
	job->exit_status = status;
	job->exit_signal = signal;
}

// If the parent is gone, so is all knowledge of the command.
static struct message receive(struct job *job)
{
	struct message message;
	if (read(job->fd, &message, sizeof(message)) != sizeof(message))
		message =
			(struct message){ .kind = EXITED,
					  .value = job->exited ? job->exit_status : EXIT_RUN_FAILED,
					  .signal = -1 };
	if (message.kind == EXITED)
		set_exited(job, message.value, MAX(message.signal, 0));
	return message;
}

static int call_parent(struct job *job, struct message request, unsigned answer)
{
	send_message(STDOUT_FILENO, request);
	struct message message;
	do
		message = receive(job);
	while (message.kind != answer && message.signal >= 0);
	return message.value;
}

static struct launch_request request_of(const struct job *job)
{
	const struct settings *settings = job->settings;
	return (struct launch_request){ settings->operands, settings->workdir,
					job->shim.environment.at, job->shim.environment.len,
					&job->original_mask };
}

// --elevated=PID,PARENT,SPARED...
static void connect_to_parent(struct job *job)
{
	char *next = (char *)job->settings->elevated;
	job->remote = true;
	job->fd = dup(STDIN_FILENO);
	job->pid = (int)strtol(next, &next, 10);
	job->parent_pid = (int)strtol(next + (*next == ','), &next, 10);
	while (*next == ',')
		vec_push(&job->spared, (int)strtol(next + 1, &next, 10));
	// The sudo that started this process is the parent's child too.
	struct task_stat stat;
	int ancestor = getpid();
	while (process_stat_read(ancestor, &stat) && stat.parent_pid != job->parent_pid)
		ancestor = stat.parent_pid;
	vec_push(&job->spared, ancestor);
	signal(SIGCHLD, SIG_DFL);
}

bool job_init(struct job *job, const struct settings *settings, struct error *err)
{
	*job = (struct job){ .settings = settings,
			     .parent_pid = getpid(),
			     .fd = -1,
			     .deadline_ns = FOREVER,
			     .launch.channel = -1,
			     .witness.channel = -1 };
	signals_block(&job->original_mask);
	printer_defer();
	if (settings->elevated)
		connect_to_parent(job);
	shim_plan_init(&job->shim, settings, job->parent_pid);
	if (settings->elevated)
		return true;
	struct stat st;
	if (settings->workdir && (stat(settings->workdir, &st) < 0 ||
				  access(settings->workdir, X_OK) < 0 || !S_ISDIR(st.st_mode)))
		return fail(err, 0,
			    "--workdir needs a folder that you may enter, and %s is not one",
			    settings->workdir);
	// A shell that execs psamp hands over the children that it has.
	procfs_children(getpid(), 0, &job->spared);
	struct launch_request request = request_of(job);
	if (!launch_prepare(&request, &job->launch, err))
		return false;
	job->pid = job->launch.pid;
	job->fd = signals_open();
	witness_start(&job->witness, settings->argv);
	vec_push(&job->spared, job->witness.pid);
	// The other end of a pipe must see the command close it. psamp keeps only stderr, and a
	// rank's line to MPICH's launcher, which kills the whole job the moment that it closes.
	int launcher_fd = rank_launcher_fd();
	scoped_vec struct ids fds = { 0 };
	procfs_list(&fds, "self/fd");
	vec_each(fd, &fds)
		if (*fd != STDERR_FILENO && *fd != launcher_fd && fcntl(*fd, F_GETFD) == 0)
			vec_push(&job->inherited, *fd);
	return true;
}

void job_fini(struct job *job)
{
	launch_cancel(&job->launch);
	witness_stop(&job->witness);
	shim_plan_fini(&job->shim);
	fd_drop(&job->fd);
	vec_fini(&job->spared);
	vec_fini(&job->inherited);
}

void job_resume(struct job *job, const struct settings *settings, struct ids spared)
{
	job->settings = settings;
	job->spared = spared;
	job->fd = signals_open();
	linger_limit(job->ending ? 0 : job->deadline_ns, settings->stall_timeout_ns);
}

int job_start(struct job *job)
{
	job->deadline_ns = time_after(now_ns(), job->settings->timeout_ns);
	linger_limit(job->deadline_ns, job->settings->stall_timeout_ns);
	job->started = true;
	if (job->remote)
		return call_parent(job, (struct message){ .kind = START }, STARTED);
	struct error err;
	struct launch_request request = request_of(job);
	int status = launch_release(&request, &job->launch, &err);
	scoped_fd nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	vec_each(fd, &job->inherited)
		dup2(nothing, *fd);
	return status ? complain(&err, status) : 0;
}

// While the main thread has taken something from the kernel, it may not hand over to the keeper.
static sigset_t put_off_failure(void)
{
	sigset_t before;
	signals_mask(SIG_BLOCK, SIGNAL_OF_FAILURE, &before);
	return before;
}

static void restore_mask(const sigset_t *mask)
{
	pthread_sigmask(SIG_SETMASK, mask, NULL);
}

#define FAILURE_WAITS_FOR_THIS_BLOCK                                                               \
	scoped(restore_mask) __attribute__((unused)) sigset_t mask = put_off_failure()

static void reap(struct job *job)
{
	FAILURE_WAITS_FOR_THIS_BLOCK;
	int status;
	for (int pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
		if (pid == job->pid && WIFSTOPPED(status)) {
			job->stopped_by = WSTOPSIG(status);
		} else if (pid == job->pid) {
			set_exited(job, shell_status(status),
				   WIFSIGNALED(status) ? WTERMSIG(status) : 0);
		} else if (pid == job->helper_pid && !WIFSTOPPED(status)) {
			job->helper_pid = 0;
			job->helper_status = shell_status(status);
		}
	}
}

void job_note_event(struct job *job, const struct sampler_event *event)
{
	// A remote job's sampler sees the exit only if it happens to be tracing the command then.
	if (event->kind == EVENT_COMMAND_EXITED && !job->remote)
		set_exited(job, event->exit_status, event->signal);
	else if (event->kind == EVENT_COMMAND_STOPPED)
		job->stopped_by = event->signal;
}

// The terminal signals the whole foreground group, and so does `kill -- -PGID`. But when the
// terminal hangs up, it tells only the session's leader.
static bool has_reached_command(const struct job *job, const struct signalfd_siginfo *info)
{
	return witness_saw(&job->witness, (int)info->ssi_signo) && getpgid(job->pid) == getpgrp();
}

static bool is_stopped(int pid)
{
	struct task_stat stat;
	return process_stat_read(pid, &stat) && strchr("TtZ", stat.state);
}

// A stopped thread that a sample has let go runs for a moment, on its way back into the stop.
static bool comes_to_rest(int pid)
{
	for (int waited_ms = 0; waited_ms < 50 && !is_stopped(pid); waited_ms++)
		usleep(1000);
	return is_stopped(pid);
}

// The shell waits for psamp, so psamp stops when the command does by job control, and not
// otherwise.
static void follow_into_stop(struct job *job, struct sampler *sampler)
{
	bool by_terminal = signal_is_job_stop(job->stopped_by) &&
			   (job->stop_asked || tcgetpgrp(STDERR_FILENO) == getpgrp());
	if (!job->stopped_by || !(by_terminal || job->stop_asked))
		return;
	int signal = job->stop_asked ? job->stop_asked : job->stopped_by;
	job->stopped_by = 0;
	// The news may be stale, and a sample's own stop looks the same. So none may be under way.
	if (sampler)
		sampler_pause(sampler);
	clear_progress();
	printer_settle();
	if (comes_to_rest(job->pid) && !signal_is_overtaken(signal) &&
	    signals_raise_default_if(signal, is_stopped, job->pid))
		job->stop_asked = 0;
	if (sampler)
		sampler_resume(sampler);
}

static enum job_request pass_signals(struct job *job)
{
	FAILURE_WAITS_FOR_THIS_BLOCK;
	struct signalfd_siginfo info;
	while (!job->exited && signals_next(job->fd, &info)) {
		int signal = (int)info.ssi_signo;
		if (signal == SIGRTMIN)
			return JOB_WANTS_DUMP;
		if (signal == SIGNAL_TO_SAVE)
			return JOB_WANTS_SAVE;
		if (signal_asks_to_end(signal))
			linger_hurry();
		bool owed = !has_reached_command(job, &info);
		if (signal == SIGTERM) {
			job->owes_term |= owed;
			return JOB_TERMINATED;
		}
		// The later signal has wiped this one out in the witness too, so it only seems
		// owed.
		if (signal_is_overtaken(signal))
			continue;
		if (signal_is_job_stop(signal) || signal == SIGCONT)
			job->stop_asked = signal == SIGCONT ? 0 : signal;
		if (owed)
			kill(job->pid, signal);
	}
	return JOB_NOTHING;
}

enum job_request job_next_request(struct job *job, struct sampler *sampler)
{
	if (job->remote) {
		struct message message =
			is_readable(job->fd, 0) ? receive(job) : (struct message){ 0 };
		if (message.kind == REQUEST && message.value == JOB_TERMINATED)
			linger_hurry();
		return message.kind == REQUEST ? (enum job_request)message.value : JOB_NOTHING;
	}
	if (!sampler)
		reap(job);
	enum job_request request = pass_signals(job);
	if (request == JOB_NOTHING)
		follow_into_stop(job, sampler);
	return request;
}

void job_pass_term(struct job *job)
{
	FAILURE_WAITS_FOR_THIS_BLOCK;
	if (job->remote)
		send_message(STDOUT_FILENO, (struct message){ .kind = PASS_TERM });
	else if (job->owes_term && !job->exited)
		kill(job->pid, SIGTERM);
	job->owes_term = false;
}

static void wait_a_little(struct job *job, int64_t deadline_ns)
{
	if (job_next_request(job, NULL) == JOB_TERMINATED)
		job_pass_term(job);
	if (!job->exited)
		is_readable(job->fd, MIN(deadline_ns - now_ns(), POLL_NS));
}

void job_wait(struct job *job, int64_t deadline_ns)
{
	while (!job->exited && now_ns() < deadline_ns)
		wait_a_little(job, deadline_ns);
}

// Returns whether the tree is gone. With KILL, what is born meanwhile gets it too.
static bool wait_for_tree(struct job *job, int64_t patience_ns, int signal)
{
	int64_t deadline_ns = time_after(now_ns(), patience_ns);
	for (; signal_descendants(&job->spared, signal); usleep(POLL_NS / MICROSECOND)) {
		wait_a_little(job, 0);
		if (now_ns() >= deadline_ns)
			return false;
	}
	reap(job);
	return true;
}

static void end_tree(struct job *job)
{
	signal_descendants(&job->spared, SIGTERM);
	signal_descendants(&job->spared, SIGCONT);
	if (!wait_for_tree(job, job->settings->kill_after_ns, 0) &&
	    !wait_for_tree(job, KILL_PATIENCE_NS, SIGKILL))
		say("some of the command's processes outlived SIGKILL; they are stuck in the kernel");
}

void job_end_tree(struct job *job)
{
	if (job->tree_ended)
		return;
	linger_hurry();
	// So that the diagnosis comes before whatever the command prints as it ends.
	printer_settle();
	if (job->remote)
		call_parent(job, (struct message){ .kind = END_TREE, .value = job->ending },
			    TREE_ENDED);
	else
		end_tree(job);
	job->tree_ended = true;
}

void job_say_timed_out(const struct job *job)
{
	scoped_text span = { 0 };
	text_duration(&span, job->settings->timeout_ns);
	say("the command has run for %s (--timeout); ending it", span.at);
}

int job_exit(struct job *job, int status)
{
	if (job->remote)
		send_message(STDOUT_FILENO, (struct message){ .kind = DONE, .value = status });
	finish_printing();
	// A shell stops its loop only if its child died of the signal.
	if (!job->remote && job->exit_signal == SIGINT && status == job->exit_status)
		signals_raise_default(SIGINT);
	return status;
}

void job_tell_failure(const struct job *job, bool saved)
{
	// After the command's own end, a finding still decides the status, but ends nothing.
	send_message(STDOUT_FILENO, (struct message){ .kind = FAILED,
						      .value = job->ending,
						      .saved = saved,
						      .tree_ended = job->tree_ended });
}

static void obey(struct job *job, struct message message, int answers)
{
	if (message.kind == END_TREE || message.kind == FAILED) {
		job->ending = message.value;
		job->tree_ended |= message.tree_ended;
	}
	if (message.kind == START)
		send_message(answers, (struct message){ .kind = STARTED, .value = job_start(job) });
	else if (message.kind == PASS_TERM)
		job_pass_term(job);
	else if (message.kind == END_TREE)
		job_end_tree(job);
}

struct helper_end job_serve(struct job *job, int requests, int answers)
{
	for (bool told = false, hurried = false;;) {
		struct message message = { .kind = REQUEST };
		if (is_readable(requests, POLL_NS) &&
		    read(requests, &message, sizeof(message)) != sizeof(message))
			return (struct helper_end){ .how = HELPER_VANISHED };
		obey(job, message, answers);
		if (message.kind == DONE || message.kind == FAILED)
			return (struct helper_end){ message.kind == DONE ? HELPER_DONE
									 : HELPER_FAILED,
						    message.value, message.saved };
		enum job_request request = job_next_request(job, NULL);
		// sudo passes this on, and the other side then stops waiting for its readers.
		if (job->exited && job->helper_pid && !hurried && signals_end_is_pending())
			hurried = kill(job->helper_pid, SIGTERM) == 0;
		if (request != JOB_NOTHING)
			send_message(answers,
				     (struct message){ .kind = REQUEST, .value = (int)request });
		if (job->exited && !told)
			send_message(answers, (struct message){ .kind = EXITED,
								.value = job->exit_status,
								.signal = job->exit_signal });
		told = job->exited;
		if (message.kind == END_TREE)
			send_message(answers, (struct message){ .kind = TREE_ENDED });
	}
}

void job_wait_for_helper(struct job *job)
{
	for (int64_t start_ns = now_ns(); reap(job), job->helper_pid && !linger_is_over(start_ns);)
		usleep(1000);
}
