// How the traced calls of two recordings differ. Functions are matched by name, since a program may
// have been renamed.
#pragma once

#include "report/analysis/calls.h"

struct call_change {
	struct call_row old, new; // all zeros for one that was not called, but for its name
};

struct call_changes {
	struct call_change *at;
	size_t len, cap;
	const char *untraced; // "old" or "new" if only the other has calls
};

// The largest change of own time first. None unless both recordings have calls.
void call_changes_find(struct call_changes *changes, const struct profile *old,
		       const struct profile *new);

void write_call_changes_text(struct text *out, const struct call_changes *changes, size_t limit);
void write_call_changes_json(struct text *out, const struct call_changes *changes);
