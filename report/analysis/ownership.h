// Which code is the user's own, and so the line that each stack's time is charged to. Own code is
// what is not the system's, a runtime's or an installed package's, unless --own says what it is.
#pragma once

#include "core/profile.h"

struct charge {
	const struct frame_row *own; // the innermost frame of own code, or NULL
	const char *call;	     // what that calls in others' code, or NULL
	// An import of others' code that is under way: "import torch", and the stack that began it.
	const char *import;
	int64_t importer;
	bool call_is_vague; // it is only a module's name, or a wrapper's
	bool call_is_python;
};

struct ownership {
	const struct profile *profile;
	struct charge *stacks; // by key, from 0
	struct strings names;
};

void ownership_init(struct ownership *ownership, const struct profile *profile);
void ownership_fini(struct ownership *ownership);

// Makes lines.csv afresh from the samples, the most active first.
void profile_total_lines(struct profile *profile);
