#include "sampler/observe/opaque.h"

#include "sampler/collect/spin.h"
#include "sampler/proc/sleeper.h"
#include "sampler/stop/harm.h"

// A sighting is checked again after half its age, but at least this often.
#define STALE_NS (2 * SECOND)
// Between ticks that are this close, a thread has had little time to do anything unseen.
#define SHORT_TICK_NS (25 * MILLISECOND)
// Between stops that make a timeout start over.
#define CAUTION_NS SECOND

static int64_t tick_ns(const struct thread *thread)
{
	return thread->process->targets->current.ns;
}

static bool ticks_are_close(const struct thread *thread)
{
	return tick_ns(thread) - thread->process->targets->previous.ns <= SHORT_TICK_NS;
}

// A stop makes a timeout start over, so it may come only as the wait begins, or for a verdict.
static bool would_delay(const struct thread *thread)
{
	const struct sleeper *sleeper = sleeper_of(thread);
	bool has_just_begun = sleeper->stirred_ns == tick_ns(thread) && ticks_are_close(thread);
	return sleeper->timeout_starts_over &&
	       (tick_ns(thread) - sleeper->stopped_ns < CAUTION_NS ||
		!(has_just_begun || sleeper->is_wanted));
}

static void schedule_check(struct thread *thread, int64_t age_ns)
{
	// With many threads, the checks themselves would use enough CPU time to pass for progress.
	int64_t longest_ns =
		MAX(STALE_NS, (int64_t)thread->process->targets->by_tid.len * SLEEPER_FRESH_NS);
	sleeper_of(thread)->stale_ns =
		tick_ns(thread) + MIN(MAX(age_ns / 2, SLEEPER_FRESH_NS), longest_ns);
	sleeper_of(thread)->is_wanted = false;
}

static bool may_stop(struct thread *thread)
{
	return (thread->stat.state == 'S' || thread->stat.state == 'T') &&
	       !in_flight_of(thread)->pending && !would_delay(thread) && !harm_of_stopping(thread);
}

enum sleeper_choice sleeper_choose(struct thread *thread)
{
	if (may_stop(thread))
		return SLEEPER_STOP;
	schedule_check(thread, tick_ns(thread) - sleeper_of(thread)->stirred_ns);
	if (!thread_is_blocked(thread) || sleeper_of(thread)->stirred_ns > thread->seen_ns)
		return SLEEPER_UNSEEN;
	sighting_settle(thread);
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
	return sleeper_of(thread)->stirred_ns <= thread->seen_ns &&
	       regs_has(&thread->seen.regs, DWARF_PC) &&
	       (is_at_call || capture->state == thread->seen.state) && thread_is_blocked(thread) &&
	       call_is_same(&thread->seen.regs, &regs) &&
	       has_same_frames(backtrace, &thread->seen.backtrace, is_at_call);
}

bool sleeper_is_as_before(const struct capture *capture, const struct backtrace *backtrace)
{
	struct thread *thread = capture->thread;
	struct sleeper *sleeper = sleeper_of(thread);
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
	in_flight_of(thread)->restarting = true;
	// What our last stop cost it is no progress.
	if (ticks_are_close(thread))
		spin_discount(thread, capture->count.cpu_ns);
	return true;
}
