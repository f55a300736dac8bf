// One sampled time in two recordings, and whether chance can explain the difference.
#pragma once

#include "core/text.h"

struct comparison {
	int64_t old_ns, new_ns;
	double variance; // of their difference, in square nanoseconds
};

// Of a time that was estimated from that many samples, which come as a Poisson process's do.
static inline double sampling_variance(int64_t weight_ns, int64_t count)
{
	return (double)weight_ns * (double)weight_ns / (double)(count > 0 ? count : 1);
}

void comparison_add(struct comparison *sum, const struct comparison *more);
// Three standard deviations, and at least 2 % of the time, by which equal runs differ anyway.
int64_t comparison_noise_ns(const struct comparison *comparison);
bool comparison_is_real(const struct comparison *comparison);
// "1.20 s before, 1.50 s after (+25.0%)", and whether that is within noise.
void write_comparison(struct text *out, const struct comparison *comparison);
