#include "sampler/proc/sleeper.h"

#include "sampler/collect/spin.h"
#include "sampler/observe/capture.h"

// A sighting is checked again after half its age, within these bounds.
#define FRESH_NS (100 * MILLISECOND)
#define STALE_NS (2 * SECOND)
// Between ticks that are this close, a thread has had little time to do anything unseen.
#define SHORT_TICK_NS (25 * MILLISECOND)
// Between stops that make a timeout start over.
#define CAUTION_NS SECOND
enum {
	SYSCALL_INSTRUCTION_BYTES = 2
};

static int64_t tick_ns(const struct thread *thread)
{
	return thread->process->targets->current.ns;
}

static bool ticks_are_close(const struct thread *thread)
{
	return tick_ns(thread) - thread->process->targets->previous.ns <= SHORT_TICK_NS;
}

// Since the last call. The counts of calls would not do, as our stop adds to them.
static bool has_moved_bytes(struct thread *thread)
{
	struct thread_sleeper *sleeper = &thread->sleeper;
	char io[256];
	if (!proc_file_read(&sleeper->io_file, thread->process->pid, thread->tid, "io", io,
			    sizeof(io)))
		return false;
	int64_t bytes = procfs_number(io, "wchar:", 10), read_bytes = procfs_bytes_read(io);
	bool changed = read_bytes != sleeper->read_bytes || bytes != sleeper->written_bytes;
	sleeper->read_bytes = read_bytes;
	sleeper->written_bytes = bytes;
	return changed;
}

bool sleeper_read_count(struct thread *thread, struct run_count *count)
{
	struct thread_sleeper *sleeper = &thread->sleeper;
	char text[1280];
	struct task_stat stat;
	if (!proc_file_read(&sleeper->stat_file, thread->process->pid, thread->tid, "stat", text,
			    sizeof(text)) ||
	    !task_stat_parse(text, &stat))
		return false;
	count->cpu_ns = stat.user_ns + stat.system_ns;
	bool stirred = has_moved_bytes(thread), used_cpu = count->cpu_ns != thread->count.cpu_ns;
	// On its way to our stop and back, a thread passes through these states. If it runs on
	// instead, its CPU time soon says so.
	bool is_disturbed = thread->restarting || (thread->pending && sleeper->state == 'S');
	bool in_passing = is_disturbed && strchr("tDR", stat.state);
	if (!in_passing) {
		stirred |= stat.state == 'R' || stat.state != sleeper->state ||
			   (used_cpu && !is_disturbed);
		sleeper->state = stat.state;
		thread->restarting = false;
	} else if (sleeper->state == 'R') {
		sleeper->state = 'S';
	}
	if (stirred)
		sleeper->stirred_ns = tick_ns(thread);
	count->runs = thread->count.runs + (stirred || used_cpu);
	thread->settled &= tick_ns(thread) < sleeper->stale_ns;
	return true;
}

// A stop makes a timeout start over, so it may come only as the wait begins, or for a verdict.
static bool would_delay(const struct thread *thread)
{
	const struct thread_sleeper *sleeper = &thread->sleeper;
	bool has_just_begun = sleeper->stirred_ns == tick_ns(thread) && ticks_are_close(thread);
	return sleeper->timeout_starts_over &&
	       (tick_ns(thread) - sleeper->stopped_ns < CAUTION_NS ||
		!(has_just_begun || sleeper->is_wanted));
}

static void schedule_check(struct thread *thread, int64_t age_ns)
{
	// With many threads, the checks themselves would use enough CPU time to pass for progress.
	int64_t longest_ns =
		MAX(STALE_NS, (int64_t)thread->process->targets->by_tid.len * FRESH_NS);
	thread->sleeper.stale_ns = tick_ns(thread) + MIN(MAX(age_ns / 2, FRESH_NS), longest_ns);
	thread->sleeper.is_wanted = false;
}

static bool may_stop(struct thread *thread)
{
	return (thread->stat.state == 'S' || thread->stat.state == 'T') && !thread->pending &&
	       !would_delay(thread) && !harm_of_stopping(thread);
}

enum sleeper_choice sleeper_choose(struct thread *thread)
{
	if (may_stop(thread))
		return SLEEPER_STOP;
	schedule_check(thread, tick_ns(thread) - thread->sleeper.stirred_ns);
	if (!thread_is_blocked(thread) || thread->sleeper.stirred_ns > thread->seen_ns)
		return SLEEPER_UNSEEN;
	thread->settled = true;
	thread->settled_runs = thread->count.runs;
	return SLEEPER_KEEP;
}

// Other calls go on with the time that is left.
static bool timeout_starts_over(const struct call *call)
{
	switch (call->number) {
	case SYS_epoll_wait:
	case SYS_epoll_pwait:
		return (int)call->args[3] > 0;
	case SYS_rt_sigtimedwait:
		return call->args[2];
	case SYS_epoll_pwait2:
	case SYS_semtimedop:
		return call->args[3];
	case SYS_io_getevents:
		return call->args[4];
	default:
		return false;
	}
}

static bool has_same_frames(const struct backtrace *a, const struct backtrace *b, size_t first)
{
	if (a->frames.len != b->frames.len)
		return false;
	for (size_t i = first; i < a->frames.len; i++)
		if (a->frames.at[i].module != b->frames.at[i].module ||
		    a->frames.at[i].address != b->frames.at[i].address)
			return false;
	return true;
}

static bool finds_same_wait(const struct capture *capture, const struct backtrace *backtrace)
{
	const struct thread *thread = capture->thread;
	struct regs regs = capture->regs;
	// It may be about to make the call again after the last stop.
	bool is_at_call = capture->state == STATE_RUNNING;
	regs.value[DWARF_PC] += is_at_call ? SYSCALL_INSTRUCTION_BYTES : 0;
	return thread->sleeper.stirred_ns <= thread->seen_ns && regs_has(&thread->regs, DWARF_PC) &&
	       (is_at_call || capture->state == thread->state) &&
	       thread_is_in_same_call(thread, &regs) &&
	       has_same_frames(backtrace, &thread->backtrace, is_at_call);
}

bool sleeper_is_as_before(const struct capture *capture, const struct backtrace *backtrace)
{
	struct thread *thread = capture->thread;
	struct thread_sleeper *sleeper = &thread->sleeper;
	if (!sleepers_are_opaque())
		return false;
	sleeper->is_unseen = capture->marker == MARKER_UNREADABLE;
	bool same = !capture->marker && finds_same_wait(capture, backtrace);
	schedule_check(thread, same ? tick_ns(thread) - thread->seen_ns : 0);
	if (!same && (capture->marker || capture->state == STATE_RUNNING))
		return false;
	sleeper->stopped_ns = capture->taken.ns;
	if (!same) {
		sleeper->timeout_starts_over = timeout_starts_over(&capture->call);
		return false;
	}
	thread->restarting = true;
	// What our last stop cost it is no progress.
	if (ticks_are_close(thread))
		spin_discount(thread, capture->count.cpu_ns);
	return true;
}

bool sleeper_is_unstirred(const struct thread *thread)
{
	return sleepers_are_opaque() && thread_is_blocked(thread) &&
	       thread->sleeper.stirred_ns <= thread->seen_ns;
}

bool sleeper_confirmed_after(struct thread *thread, int64_t time_ns)
{
	if (!sleepers_are_opaque() || thread->sleeper.stopped_ns > time_ns)
		return true;
	thread->sleeper.stale_ns = MIN(thread->sleeper.stale_ns, time_ns + FRESH_NS);
	return false;
}

void sleepers_expire(struct targets *targets)
{
	if (!sleepers_are_opaque())
		return;
	vec_each(process, &targets->processes) {
		vec_each(thread, &(*process)->threads) {
			struct thread_sleeper *sleeper = &(*thread)->sleeper;
			sleeper->is_wanted = true;
			sleeper->stale_ns =
				MIN(sleeper->stale_ns,
				    MAX(sleeper->stopped_ns, (*thread)->seen_ns) + FRESH_NS);
		}
	}
}

void sleeper_close_files(struct thread *thread)
{
	proc_file_close(&thread->sleeper.stat_file);
	proc_file_close(&thread->sleeper.io_file);
}
