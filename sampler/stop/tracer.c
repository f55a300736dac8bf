#include "sampler/stop/tracer.h"

#include <errno.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "sampler/job/launch.h"

#define OVERDUE_NS (10 * MILLISECOND)
#define FOLLOW_CHILDREN (PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK)
// Without the first, a thread would get a SIGTRAP if psamp died while it stood at a system call.
#define OPTIONS (PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | FOLLOW_CHILDREN)
#define CALL_STOP (SIGTRAP | 0x80)

static void drop(struct tracer *tracer, size_t index)
{
	tracer->seized.at[index] = tracer->seized.at[--tracer->seized.len];
}

static void forget(struct tracer *tracer, int tid)
{
	pthread_mutex_lock(&tracer->lock);
	for (size_t i = tracer->seized.len; i-- > 0;)
		if (tracer->seized.at[i].tid == tid)
			drop(tracer, i);
	pthread_mutex_unlock(&tracer->lock);
}

int tracer_interrupt(struct tracer *tracer, int pid, int tid)
{
	if (tracer->holding || tid == tracer->spared)
		return ptrace(PTRACE_INTERRUPT, tid, 0, 0) < 0 ? errno : 0;
	// psamp may lose its core before it has interrupted the thread. No program or child that it
	// starts meanwhile may run while it is traced. New threads may: tracer_rescue() would not
	// know them.
	if (ptrace(PTRACE_SEIZE, tid, 0, OPTIONS) < 0)
		return errno;
	// If this fails the thread is dying, and will report that, or is in execve.
	ptrace(PTRACE_INTERRUPT, tid, 0, 0);
	pthread_mutex_lock(&tracer->lock);
	vec_push(&tracer->seized, { pid, tid, now_ns() });
	pthread_mutex_unlock(&tracer->lock);
	return 0;
}

int tracer_follow(struct tracer *tracer, int tid)
{
	if (ptrace(PTRACE_SEIZE, tid, 0, OPTIONS) == 0)
		return 0;
	int errnum = errno;
	// A sample may have it seized, or an exec that has just failed.
	return tracer_ask_for_stop(tid) ? 0 : errnum;
}

bool tracer_ask_for_stop(int tid)
{
	return ptrace(PTRACE_INTERRUPT, tid, 0, 0) == 0;
}

// A thread that calls execve takes its leader's id, and its own is heard of no more.
static bool ask_again(struct seized *thread)
{
	if (ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0) == 0)
		return true;
	thread->tid = thread->pid;
	return ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0) == 0;
}

void tracer_remind(struct tracer *tracer)
{
	int64_t now = now_ns();
	pthread_mutex_lock(&tracer->lock);
	for (size_t i = tracer->seized.len; i-- > 0;) {
		struct seized *thread = &tracer->seized.at[i];
		if (now - thread->asked_ns < OVERDUE_NS)
			continue;
		thread->asked_ns = now;
		if (!ask_again(thread))
			drop(tracer, i);
	}
	pthread_mutex_unlock(&tracer->lock);
}

int tracer_hold(int pid)
{
	return ptrace(PTRACE_SEIZE, pid, 0, (long)(PTRACE_O_TRACECLONE | FOLLOW_CHILDREN)) < 0
		       ? errno
		       : 0;
}

static bool is_exit(const siginfo_t *info)
{
	return info->si_code == CLD_EXITED || info->si_code == CLD_KILLED ||
	       info->si_code == CLD_DUMPED;
}

// gVisor's waitid() reports every stop as a death by signal 127. The stop's own record says more,
// and only a child that is not being traced has none.
static void correct_stop(siginfo_t *info)
{
	if (info->si_code != CLD_KILLED || info->si_status != 0x7f)
		return;
	siginfo_t stop;
	bool traced = ptrace(PTRACE_GETSIGINFO, info->si_pid, 0, &stop) == 0;
	info->si_code = traced ? CLD_TRAPPED : CLD_STOPPED;
	if (!traced)
		info->si_status = SIGSTOP;
	else if (stop.si_code >= CALL_STOP && (stop.si_code & 0x7f) == stop.si_signo)
		info->si_status = stop.si_code;
	else
		info->si_status = stop.si_signo;
}

// WNOWAIT: a wait that consumes a signal stop makes the kernel drop the signal if psamp then dies.
static bool peek(idtype_t which, int id, siginfo_t *info)
{
	info->si_pid = 0;
	if (waitid(which, (id_t)id, info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) < 0 ||
	    !info->si_pid)
		return false;
	correct_stop(info);
	return true;
}

static void consume(int tid, int what)
{
	siginfo_t info;
	waitid(P_PID, (id_t)tid, &info, what | WNOHANG | __WALL);
}

static void decode_stop(const siginfo_t *info, struct trace_event *event)
{
	int trace_event = info->si_status >> 8;
	*event = (struct trace_event){ .tid = info->si_pid,
				       .signal = info->si_status & 0x7f,
				       .at_exec = trace_event == PTRACE_EVENT_EXEC,
				       .at_call = info->si_status == CALL_STOP,
				       .is_plain = trace_event == PTRACE_EVENT_STOP };
	event->kind = !trace_event && !event->at_call		    ? TRACE_SIGNALLED
		      : event->is_plain && event->signal != SIGTRAP ? TRACE_JOB_STOPPED
								    : TRACE_INTERRUPTED;
}

// The kernel reports a child that was born to a seized thread before that thread. If it were let
// go first, it could end while its parent is traced, and the SIGCHLD would wake a sibling.
static void prefer_parents(struct tracer *tracer, siginfo_t *info)
{
	pthread_mutex_lock(&tracer->lock);
	bool is_child = !tracer->holding && info->si_code == CLD_TRAPPED;
	vec_each(thread, &tracer->seized)
		is_child &= thread->tid != info->si_pid;
	siginfo_t parent;
	for (size_t i = 0; is_child && i < tracer->seized.len; i++)
		if (peek(P_PID, tracer->seized.at[i].tid, &parent))
			*info = parent;
	pthread_mutex_unlock(&tracer->lock);
}

bool tracer_next(struct tracer *tracer, struct trace_event *event)
{
	siginfo_t info;
	if (!peek(P_ALL, 0, &info))
		return false;
	prefer_parents(tracer, &info);
	*event = (struct trace_event){ .tid = info.si_pid, .signal = info.si_status & 0x7f };
	if (is_exit(&info) && info.si_pid == tracer->spared) {
		tracer->spared_has_ended = true;
		return false;
	}
	if (is_exit(&info)) {
		launch_note_exit(&info);
		// At once: until then the real parent's wait does not see it.
		consume(event->tid, WEXITED);
		forget(tracer, event->tid);
		event->kind = TRACE_EXITED;
		event->signal = info.si_code == CLD_EXITED ? 0 : info.si_status;
		event->exit_status = event->signal ? 128 + event->signal : info.si_status;
	} else if (info.si_code == CLD_STOPPED) {
		consume(event->tid, WSTOPPED);
		event->kind = TRACE_CHILD_STOPPED;
	} else {
		decode_stop(&info, event);
		// A thread that has just taken its leader's id obeys no request until this is seen
		// to.
		if (event->at_exec)
			consume(event->tid, WSTOPPED);
	}
	return true;
}

bool tracer_await_stop(int tid, int64_t deadline_ns, struct trace_event *event)
{
	siginfo_t info;
	bool has_slept = false;
	while (!peek(P_PID, tid, &info) && now_ns() < deadline_ns)
		has_slept |= tracer_sleep(MIN(deadline_ns, now_ns() + OVERDUE_NS));
	// That signal may have stood for other events too.
	if (has_slept)
		pthread_kill(pthread_self(), SIGCHLD);
	decode_stop(&info, event);
	return info.si_pid && !is_exit(&info);
}

int tracer_former_tid(const struct trace_event *stop)
{
	unsigned long tid = 0;
	return ptrace(PTRACE_GETEVENTMSG, stop->tid, 0, &tid) == 0 && tid ? (int)tid : stop->tid;
}

static bool is_muted;

static void set_muted(bool muted)
{
	is_muted = muted;
	sigaction(
		SIGCHLD,
		&(struct sigaction){ .sa_handler = SIG_DFL, .sa_flags = muted ? SA_NOCLDSTOP : 0 },
		NULL);
}

void tracer_mute(void)
{
	if (!is_muted)
		set_muted(true);
}

// Either change also discards a SIGCHLD that was pending, whatever it stood for.
bool tracer_unmute(void)
{
	if (!is_muted)
		return false;
	set_muted(false);
	return true;
}

bool tracer_sleep(int64_t deadline_ns)
{
	if (tracer_unmute())
		return true;
	sigset_t child;
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	struct timespec timeout = timespec_of(deadline_ns - now_ns());
	return sigtimedwait(&child, NULL, &timeout) > 0;
}

bool tracer_read_registers(const struct trace_event *stop, struct stopped_regs *regs)
{
	struct user_regs_struct user;
	if (ptrace(PTRACE_GETREGS, stop->tid, 0, &user) < 0)
		return false;
	stopped_regs_decode(&user, regs);
	regs->result = stop->at_exec ? 0 : regs->result;
	return true;
}

bool tracer_read_signal(int tid, siginfo_t *info)
{
	return ptrace(PTRACE_GETSIGINFO, tid, 0, info) == 0;
}

// No thread has id 0, and the kernel says so if the request reaches it.
bool tracer_is_filtered(void)
{
	// No process has id 0, so the kernel itself would say ESRCH.
	return ptrace(PTRACE_SEIZE, 0, 0, 0) < 0 && errno != ESRCH;
}

bool tracer_may_not_write(void)
{
	bool may_read = ptrace(PTRACE_GETREGS, 0, 0, 0) < 0 && errno == ESRCH;
	bool may_poke = ptrace(PTRACE_POKEDATA, 0, 0, 0) < 0 && errno == ESRCH;
	bool may_set = ptrace(PTRACE_SETREGS, 0, 0, 0) < 0 && errno == ESRCH;
	return may_read && !(may_poke && may_set);
}

bool tracer_peek(int tid, uint64_t address, uint64_t *word)
{
	errno = 0;
	*word = (uint64_t)ptrace(PTRACE_PEEKDATA, tid, address, 0);
	return !errno;
}

static size_t read_memory(void *context, uint64_t address, void *buffer, size_t size)
{
	int tid = (int)(intptr_t)context;
	struct iovec local = { buffer, size }, remote = { (void *)(uintptr_t)address, size };
	ssize_t got = process_vm_readv(tid, &local, 1, &remote, 1, 0);
	if (got >= 0)
		return (size_t)got;
	// That call may be denied.
	size_t done = 0;
	for (uint64_t word; done < size && tracer_peek(tid, address + done, &word);
	     done += sizeof(word))
		memcpy((char *)buffer + done, &word, MIN(sizeof(word), size - done));
	return MIN(done, size);
}

struct memory_reader tracer_memory(int tid)
{
	return (struct memory_reader){ read_memory, (void *)(intptr_t)tid };
}

bool tracer_poke(int tid, uint64_t address, const void *words, size_t size)
{
	for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
		uint64_t word;
		memcpy(&word, (const char *)words + done, sizeof(word));
		if (ptrace(PTRACE_POKEDATA, tid, address + done, word) < 0)
			return false;
	}
	return true;
}

bool tracer_set_registers(int tid, const struct user_regs_struct *user)
{
	return ptrace(PTRACE_SETREGS, tid, 0, user) == 0;
}

bool tracer_set_pc(int tid, uint64_t pc)
{
	return ptrace(PTRACE_POKEUSER, tid, (long)PC_REGISTER_OFFSET, pc) == 0;
}

void tracer_set_result(int tid, long result)
{
	ptrace(PTRACE_POKEUSER, tid, (long)RESULT_REGISTER_OFFSET, result);
}

void tracer_set_aside(const struct trace_event *stop)
{
	consume(stop->tid, WSTOPPED);
}

static long signal_of(const struct trace_event *stop)
{
	return stop->kind == TRACE_SIGNALLED ? stop->signal : 0;
}

void tracer_resume(const struct trace_event *stop)
{
	ptrace(stop->kind == TRACE_JOB_STOPPED ? PTRACE_LISTEN : PTRACE_CONT, stop->tid, 0,
	       signal_of(stop));
}

void tracer_stop_again(const struct trace_event *stop)
{
	tracer_ask_for_stop(stop->tid);
	ptrace(PTRACE_CONT, stop->tid, 0, signal_of(stop));
}

void tracer_run_to_call(int tid)
{
	ptrace(PTRACE_SYSCALL, tid, 0, 0);
}

// A thread that cannot be detached was killed, and is still ours.
void tracer_release(struct tracer *tracer, const struct trace_event *stop)
{
	if (tracer->holding)
		tracer_resume(stop);
	else if (ptrace(PTRACE_DETACH, stop->tid, 0, signal_of(stop)) == 0)
		forget(tracer, stop->tid);
}

void tracer_rescue(struct tracer *tracer)
{
	pthread_mutex_lock(&tracer->lock);
	for (size_t i = tracer->seized.len; i-- > 0;) {
		const struct seized *thread = &tracer->seized.at[i];
		siginfo_t info;
		if (thread->tid != thread->pid && peek(P_PID, thread->tid, &info) &&
		    is_exit(&info)) {
			consume(thread->tid, WEXITED);
			drop(tracer, i);
		}
	}
	pthread_mutex_unlock(&tracer->lock);
}
