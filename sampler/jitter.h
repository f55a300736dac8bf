// Periods that vary, so that sampling cannot lock step with a periodic target.
#pragma once

#include "core/base.h"

struct jitter {
	uint64_t state;
};

static inline struct jitter jitter_new(void)
{
	return (struct jitter){ (uint64_t)now_ns() };
}

// Within a quarter of the period either way.
static inline int64_t jittered(struct jitter *jitter, int64_t period_ns)
{
	jitter->state = jitter->state * 6364136223846793005U + 1442695040888963407U;
	return period_ns * 3 / 4 + (int64_t)((jitter->state >> 33) % (uint64_t)(period_ns / 2));
}
