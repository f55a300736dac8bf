// What the watch's files need of each other.
#pragma once

#include "sampler/watch.h"

// Before the threads are visited: opens, reads or closes the stream of --no-stop.
void watch_follow_family(struct watch *watch);

// After they have been: the counters, and what ended threads are owed.
void watch_record_tick(struct watch *watch);
// At each look, before it forgets which processes have run.
void watch_record_titles(struct watch *watch);

#define STOP_PATIENCE_NS (25 * MILLISECOND)

// Tells the progress what the tree has done. `roughly`: by the clocks as the last tick read them.
void watch_tally(struct watch *watch, bool roughly);

// Whether the last look found the command's main thread in or behind a deadlock or an abandoned
// lock that is proved.
bool watch_command_is_deadlocked(const struct watch *watch);
