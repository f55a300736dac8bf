// Writes a look for hangs to a journal: its verdict and findings, and each thread's stack and wait.
#pragma once

#include "diagnose/judge.h"
#include "sampler/record/recorder.h"

// Start it with the first four, and all zeros.
struct look_log {
	struct targets *targets;
	struct journal *journal;
	struct recorder *recorder;
	int64_t zero_ns;
	struct map keys;       // of the findings that the journal has
	int64_t departures_ns; // the look for which it has those
};

// Writes the findings that the journal lacks, and the look if there are any. Returns a profile of
// that look with just those findings, or NULL. `in_stream`: the journal has the sightings already.
struct profile *look_log_add_news(struct look_log *log, const struct diagnosis *diagnosis,
				  bool in_stream);

// Writes the look as the last, whose verdict is the recording's.
void look_log_add_last(struct look_log *log, const struct diagnosis *diagnosis, bool in_stream);
// The recording goes on after all.
void look_log_withdraw_last(struct look_log *log);
void look_log_fini(struct look_log *log);

// The look as a profile of its own.
struct profile *look_as_profile(struct targets *targets, const struct diagnosis *diagnosis,
				int64_t zero_ns);
