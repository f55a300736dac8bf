#include "instrument/ticks.h"

#include <cpuid.h>

#define FIRST_SPAN_NS (500 * MICROSECOND)
enum {
	MAX_READINGS = 16 * 1024
};

uint64_t ticks_now(void)
{
	return __builtin_ia32_rdtsc();
}

void tick_clock_read(struct tick_clock *clock)
{
	if (clock->len == 1 && now_ns() < clock->at[0].ns + FIRST_SPAN_NS)
		usleep(FIRST_SPAN_NS / MICROSECOND);
	struct tick_reading closest = { 0 };
	for (uint64_t tries = 0, best = UINT64_MAX; tries < 5; tries++) {
		uint64_t before = ticks_now();
		int64_t now = now_ns();
		uint64_t span = ticks_now() - before;
		if (span < best)
			closest = (struct tick_reading){ before + span / 2, now };
		best = MIN(best, span);
	}
	// Of days of readings, the older ones are thinned out. The first gives the rate.
	if (clock->len == MAX_READINGS) {
		for (size_t i = 0; i < MAX_READINGS / 2; i++)
			clock->at[i] = clock->at[2 * i];
		clock->len /= 2;
	}
	vec_push(clock, closest);
}

static double ns_per_tick(const struct tick_reading *first, const struct tick_reading *last)
{
	return (double)(last->ns - first->ns) / (double)MAX(last->ticks - first->ticks, 1);
}

uint64_t tick_clock_rate(const struct tick_clock *clock)
{
	return (uint64_t)MIN((double)SECOND / ns_per_tick(clock->at, &vec_last(clock)), 1e12);
}

int64_t tick_clock_ns(const struct tick_clock *clock, uint64_t ticks)
{
	const struct tick_reading *next =
		&clock->at[MAX(MIN(vec_count_up_to(clock, ticks), clock->len - 1), 1)];
	double since = (double)(int64_t)(ticks - next[-1].ticks) * ns_per_tick(next - 1, next);
	return next[-1].ns + (int64_t)MAX(MIN(since, 1e18), -1e18);
}

// A hypervisor may keep the pace, and yet hide the flag so that the machine can be moved.
bool ticks_are_steady(void)
{
	enum {
		HYPERVISOR = 31,
		INVARIANT = 8
	};
	unsigned eax, ebx, ecx, edx;
	return (__get_cpuid(0x80000007, &eax, &ebx, &ecx, &edx) && edx >> INVARIANT & 1) ||
	       (__get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx >> HYPERVISOR & 1);
}
