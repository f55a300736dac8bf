// What a tick needs of watch_recording.c.
#pragma once

#include "sampler/watch.h"

// Before the threads are visited: opens, reads or closes the stream of --no-stop.
void watch_follow_family(struct watch *watch);

// After they have been: the counters, and what ended threads are owed.
void watch_record_tick(struct watch *watch);
