#include "sampler/crash.h"

#include <inttypes.h>

static const struct {
	int signal;
	const char *name, *cause;
} fatal[] = {
	{ SIGSEGV, "SIGSEGV", "segmentation-fault" },
	{ SIGBUS, "SIGBUS", "bus-error" },
	{ SIGILL, "SIGILL", "illegal-instruction" },
	{ SIGFPE, "SIGFPE", "arithmetic-error" },
	{ SIGABRT, "SIGABRT", "abort" },
	{ SIGTRAP, "SIGTRAP", "trap" },
	{ SIGSYS, "SIGSYS", "bad-system-call" },
	{ SIGQUIT, "SIGQUIT", "quit" },
};

static size_t find_fatal(int signal)
{
	size_t i = 0;
	while (i < ARRAY_SIZE(fatal) && fatal[i].signal != signal)
		i++;
	return i;
}

bool crash_is_fatal(const struct trace_event *stop, struct crash *crash)
{
	scoped_text status = { 0 };
	if (stop->kind != TRACE_SIGNALLED || find_fatal(stop->signal) == ARRAY_SIZE(fatal) ||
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
	watch_look(watch, true);
	watch->observer.held_tid = 0;
	struct thread *thread = targets_thread(&watch->targets, tid);
	if (!thread)
		return;
	size_t which = find_fatal(crash->stop.signal);
	struct finding *finding = finding_add(&watch->judge.findings, FINDING_CRASH,
					      fatal[which].cause, CERTAINTY_PROVED);
	finding_add_thread(finding, thread);
	text_printf(&finding->summary, "thread %d of process %d (%s) got %s", tid,
		    thread->process->pid, thread->process->stat.name, fatal[which].name);
	if (crash->info.si_code > 0 && crash->info.si_code != SI_KERNEL)
		text_printf(&finding->summary, " at address 0x%" PRIxPTR,
			    (uintptr_t)crash->info.si_addr);
	else if (crash->info.si_code <= 0 && crash->info.si_pid != thread->process->pid)
		text_printf(&finding->summary, " from process %d", crash->info.si_pid);
}
