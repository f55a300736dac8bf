// Joins recordings, and rocprof's traces, on one timeline. One host's are aligned by its boot
// clock, and different hosts' by UTC, so those are as close as the hosts' clocks.
#pragma once

#include "core/profile.h"

struct merge *merge_new(void);
// Neither keeps anything of the profile. `name` is for messages. The errnum is EEXIST if the
// recording is there already, and the merge can then go on.
bool merge_add_recording(struct merge *merge, const struct profile *profile, const char *name,
			 struct error *err);
// After all the recordings. Its times are those of CLOCK_BOOTTIME; see rocprof.h.
void merge_add_trace(struct merge *merge, const struct profile *trace, const char *name);
// Frees the merge. The caller owns the result.
struct profile *merge_finish(struct merge *merge);
// The same for periods of one recording, whose hangs have been judged already.
struct profile *merge_finish_periods(struct merge *merge);
