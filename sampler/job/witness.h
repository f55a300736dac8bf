// A signal that was sent to psamp's whole process group has reached the command already, and one
// sent to psamp alone has not. The two look the same, so an idle child stands in the group as a
// witness.
#pragma once

#include <stdbool.h>

struct witness {
	int pid, channel; // pid is 0 if there is none
};

// The signals to ask about must be blocked. `title` is overwritten in the child, so that
// `pkill -f psamp` does not match it.
void witness_start(struct witness *witness, char *const *title);

// Whether the witness has got that signal too, since it was last asked.
bool witness_saw(const struct witness *witness, int signal);

void witness_stop(struct witness *witness);
