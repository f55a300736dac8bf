// Counts the data that a live tree has moved, for diagnose/progress.h.
#pragma once

#include "core/tally.h"
#include "sampler/target.h"

// Adds what has been moved since the last call. Only threads that ran can have moved anything.
void traffic_count(struct targets *targets, struct tally *tally);
