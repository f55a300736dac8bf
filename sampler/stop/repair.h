// Undoes what a stop did to the call that it landed in, and tells of it. docs/safety.md has the
// reasons.
#pragma once

#include "core/notes.h"
#include "sampler/stop/tracer.h"

enum repair {
	REPAIR_NONE, // none was needed
	REPAIR_RESTARTED,
	REPAIR_FINISHED,
	REPAIR_EXEC_REPEATED,
	HARM_NEAR_MISS, // the call is one that cannot be repaired, but it was through
	HARM_SHORT_TRANSFER,
	HARM_REPAIR_REFUSED, // a short transfer, as every other in that process would be
	HARM_INTERRUPTED,
	HARM_RIGHTS_LOST,
	HARM_RIGHTS_MAYBE_LOST,
};

// While the thread is stopped.
enum repair repair_stop(const struct tracer *tracer, const struct trace_event *event,
			const struct stopped_regs *stop);

// After its release.
void repair_note(struct notes *notes, int tid, const struct call *call, enum repair repair);
