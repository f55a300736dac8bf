// Whose the brief TCP connections of a network namespace are. They are over before a look can see
// them, so they are told by their timing: a client's come just when it runs.
#pragma once

#include "sampler/target.h"

// For a thread that has woken early while its namespace made connections. The answer is yes until
// the ticks that this asks for show otherwise.
bool connections_may_be_of(const struct thread *thread);

// Whether ticks must come often, for that.
bool connections_are_in_doubt(const struct targets *targets);

// At each tick, once the threads have been visited.
void connections_note_tick(struct targets *targets);
