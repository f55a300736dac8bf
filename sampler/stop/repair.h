// Undoes what a stop did to the call that it landed in, and tells of it. docs/safety.md has the
// reasons.
#pragma once

#include "core/notes.h"
#include "sampler/stop/outcome.h"
#include "sampler/stop/tracer.h"

// While the thread is stopped.
enum repair repair_stop(const struct tracer *tracer, const struct trace_event *event,
			const struct stopped_regs *stop);

// After its release.
void repair_note(struct notes *notes, int tid, const struct call *call, enum repair repair);
