#include "sampler/crash.h"

#include "diagnose/crash.h"

bool crash_is_fatal(const struct trace_event *stop, struct crash *crash)
{
	scoped_text status = { 0 };
	if (stop->kind != TRACE_SIGNALLED || !crash_signal_name(stop->signal) ||
	    !procfs_read(&status, "%d/status", stop->tid))
		return false;
	// A handler may recover, as a JVM's does. One that does not will raise the signal again.
	uint64_t spared = (uint64_t)(procfs_number(status.at, "SigCgt:", 16) |
				     procfs_number(status.at, "SigIgn:", 16));
	crash->stop = *stop;
	return !(spared >> (stop->signal - 1) & 1) && tracer_read_signal(stop->tid, &crash->info);
}

void crash_look(struct watch *watch, const struct crash *crash)
{
	int tid = crash->stop.tid;
	// The first look finds a process that is new, and the second its threads' stacks.
	watch->observer.held_tid = tid;
	watch_tick(watch, now_ns() + 25 * MILLISECOND, true);
	const struct thread *thread = targets_thread(&watch->targets, tid);
	if (thread)
		watch->targets.fatal = fatal_signal_from(&crash->info, thread->process->pid, tid);
	watch_look(watch, true);
	watch->targets.fatal = (struct fatal_signal){ 0 };
	watch->observer.held_tid = 0;
}
