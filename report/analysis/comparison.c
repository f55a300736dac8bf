#include "report/analysis/comparison.h"

#include <math.h>

#include "core/profile.h"

void comparison_add(struct comparison *sum, const struct comparison *more)
{
	sum->old_ns = sum_ns(sum->old_ns, more->old_ns);
	sum->new_ns = sum_ns(sum->new_ns, more->new_ns);
	sum->variance += more->variance;
}

int64_t comparison_noise_ns(const struct comparison *comparison)
{
	int64_t sampling_ns = (int64_t)MIN(3 * sqrt(comparison->variance), 1e18);
	return MAX(sampling_ns, MAX(comparison->old_ns, comparison->new_ns) / 50);
}

bool comparison_is_real(const struct comparison *comparison)
{
	return llabs(comparison->new_ns - comparison->old_ns) > comparison_noise_ns(comparison);
}

void write_comparison(struct text *out, const struct comparison *comparison)
{
	text_duration(out, comparison->old_ns);
	text_add(out, " before, ");
	text_duration(out, comparison->new_ns);
	text_add(out, " after");
	if (comparison->old_ns)
		text_printf(out, " (%+.1f%%)",
			    100.0 * (double)(comparison->new_ns - comparison->old_ns) /
				    (double)comparison->old_ns);
	text_add(out, comparison_is_real(comparison) ? "" : ", within noise");
}
