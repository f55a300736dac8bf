#include "symbolize/runtimes/glibc/threads.h"

#include "symbolize/runtimes/glibc/calls.h"

// glibc keeps this signal from programs.
static bool waits_for_timers(const struct thread_view *thread)
{
	enum {
		TIMER_SIGNAL = 32
	};
	uint64_t signals;
	return thread->call.number == SYS_rt_sigtimedwait &&
	       view_read(thread, thread->call.args[0], &signals, sizeof(signals)) &&
	       signals == (uint64_t)1 << (TIMER_SIGNAL - 1);
}

// Those of aio_read() and getaddrinfo_a() linger on a variable of the library's for a while.
static bool waits_for_requests(const struct thread_view *thread)
{
	enum {
		OWN_FRAMES = 5 // the futex, the wait, its caller, start_thread and clone
	};
	if (thread->wait.kind != &wait_condition || thread->wait.timeout_ns == FOREVER ||
	    thread->backtrace.frames.len < OWN_FRAMES)
		return false;
	vec_each(frame, &thread->backtrace.frames)
		if (!frame->module ||
		    !symbol_has_prefix_among(
			    path_base(module_path(frame->module)),
			    NAMES("libc.so", "libc-2.", "libpthread", "librt", "libanl")))
			return false;
	return true;
}

// The thread starts another for each SIGEV_THREAD timer that fires, which may well wake someone.
static bool may_end_a_wait(const struct process_view *process)
{
	vec_each(other, &process->threads)
		if (!(*other)->wait.role && !waits_for_requests(*other) &&
		    (wait_class(&(*other)->wait) == CLASS_WAKE ||
		     wait_class(&(*other)->wait) == CLASS_DATA))
			return true;
	return false;
}

void glibc_examine_thread(struct thread_view *thread)
{
	struct wait *wait = &thread->wait;
	if (thread->is_main || !glibc_has_frame(frame_at(thread, 0)))
		return;
	if (waits_for_timers(thread))
		wait->role = may_end_a_wait(thread->process) ? ROLE_UNKNOWN : ROLE_HOUSEKEEPING;
	else if (waits_for_requests(thread))
		wait->role = ROLE_HOUSEKEEPING;
}
