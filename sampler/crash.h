// --catch-crash: the trace is held, so psamp sees a fatal signal before the process dies of it.
#pragma once

#include "sampler/watch.h"

struct crash {
	struct trace_event stop;
	siginfo_t info;
};

// Whether the signal at this stop will end the process with a core dump. Fills *crash if so.
bool crash_is_fatal(const struct trace_event *stop, struct crash *crash);

// Takes a look while the thread is still stopped, which then has the finding.
void crash_look(struct watch *watch, const struct crash *crash);
