// At rate 0 there are no samples to find episodes in, so the looks record those that they see: long
// waits for a lock, a disk or a known party, which then end.
#pragma once

#include "sampler/record/recorder.h"

// All zeros is an empty one.
struct episode_log {
	VEC(struct open_episode) open;
	struct map by_thread; // its id: 1
};

// After each look.
void episode_log_look(struct episode_log *log, struct targets *targets, struct recorder *recorder,
		      int64_t zero_ns);
// Writes those that have ended since the last.
void episode_log_close_ended(struct episode_log *log, struct targets *targets,
			     struct recorder *recorder, int64_t zero_ns);
void episode_log_fini(struct episode_log *log);
