// From the processor's time-stamp counter, which the stub reads, to CLOCK_MONOTONIC.
#pragma once

#include "core/call_sum.h"

struct tick_reading {
	uint64_t ticks;
	int64_t ns;
};

// NTP bends that clock, so times lie on a line through each two readings. All zeros is a new one.
struct tick_clock {
	struct tick_reading *at;
	size_t len, cap;
};

uint64_t ticks_now(void);

// The second reading waits, if need be, until the first is half a millisecond old.
void tick_clock_read(struct tick_clock *clock);

// These need two readings.
uint64_t tick_clock_rate(const struct tick_clock *clock); // a second
int64_t tick_clock_ns(const struct tick_clock *clock, uint64_t ticks);

// Whether the processor says that its counter keeps its pace.
bool ticks_are_steady(void);
