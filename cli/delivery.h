// A recording's output on its way into a pipe or a device. It is made in a scratch file and sent a
// little at a time, so that its reader cannot hold psamp up.
#pragma once

#include "report/output.h"

struct delivery {
	bool pending;
	int from, to; // the first is owned while it is pending
	uint64_t sent;
	int64_t progress_ns;
	int errnum; // why it ended early, or 0
};

bool delivery_start(struct delivery *delivery, const struct output *stream, struct profile *profile,
		    enum view view, struct error *err);

// Sends for at most a moment.
void delivery_continue(struct delivery *delivery);

// Sends until it is no longer pending, or cli/linger.h says that psamp has waited enough.
void delivery_wait(struct delivery *delivery);

// Leaves the rest to a process of its own, which removes the file `when_done` if all is sent.
bool delivery_leave(struct delivery *delivery, const char *when_done);
