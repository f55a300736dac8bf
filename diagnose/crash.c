#include "diagnose/crash.h"

#include <inttypes.h>

static const struct {
	const char *name, *cause;
} signals[] = {
	[SIGSEGV] = { "SIGSEGV", "segmentation-fault" },
	[SIGBUS] = { "SIGBUS", "bus-error" },
	[SIGILL] = { "SIGILL", "illegal-instruction" },
	[SIGFPE] = { "SIGFPE", "arithmetic-error" },
	[SIGABRT] = { "SIGABRT", "abort" },
	[SIGTRAP] = { "SIGTRAP", "trap" },
	[SIGSYS] = { "SIGSYS", "bad-system-call" },
	[SIGQUIT] = { "SIGQUIT", "quit" },
};

const char *crash_signal_name(int signal)
{
	return (size_t)signal < ARRAY_SIZE(signals) ? signals[signal].name : NULL;
}

void find_crash(const struct inquiry *inquiry)
{
	const struct fatal_signal *fatal = &inquiry->snapshot->fatal;
	const struct snapshot_thread *thread = snapshot_thread(inquiry->snapshot, fatal->tid);
	if (!thread || !crash_signal_name(fatal->number))
		return;
	struct finding *finding = finding_add(inquiry->findings, FINDING_CRASH,
					      signals[fatal->number].cause, CERTAINTY_PROVED);
	finding_add_thread(finding, thread);
	text_printf(&finding->summary, "thread %d of process %d (%s) got %s", thread->tid,
		    thread->process->pid, thread->process->name, signals[fatal->number].name);
	if (fatal->has_address)
		text_printf(&finding->summary, " at address 0x%" PRIx64, fatal->address);
	else if (fatal->sender)
		text_printf(&finding->summary, " from process %d", fatal->sender);
}
