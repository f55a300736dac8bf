#include "report/analysis/totals.h"

#include "report/analysis/functions.h"
#include "report/analysis/gpu.h"
#include "report/analysis/idle.h"
#include "report/analysis/ownership.h"

void profile_total(struct profile *profile)
{
	profile_mark_idle(profile);
	profile_total_functions(profile);
	profile_total_lines(profile);
	profile_total_kernels(profile);
}
