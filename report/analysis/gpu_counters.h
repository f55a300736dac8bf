// The hardware counters of gpu_counters.csv: by kernel, and by launch.
#pragma once

#include "core/profile.h"

// A counter may be a percentage, and nothing says so. So it has a mean and no sum.
struct counter_total {
	const char *counter;
	int64_t launches;
	double mean, least, most;
};

struct counted_kernel {
	const char *kernel;
	int64_t total_ns;		    // as in gpu_summary, or UNKNOWN if it is not there
	int64_t launches;		    // the most that a counter has
	VEC(struct counter_total) counters; // in the table's order
};

struct counted_kernels {
	VEC(struct counted_kernel) all; // the longest first
	struct map numbers;
};

// gpu_summary must be up to date. Values that are not known are left out.
void counted_kernels_init(struct counted_kernels *counted, const struct profile *profile);
void counted_kernels_fini(struct counted_kernels *counted);
// NULL if it has no counters. The name is the profile's own string.
const struct counted_kernel *counted_kernel_named(const struct counted_kernels *counted,
						  const char *kernel);

struct launch_counter {
	const char *name;
	int64_t value; // see real_cell()
	size_t next;   // of the same launch, from 1
};

struct launch_counters {
	VEC(struct launch_counter) all;
	struct map firsts;
};

void launch_counters_init(struct launch_counters *counters, const struct profile *profile);
void launch_counters_fini(struct launch_counters *counters);
// Each is NULL if there is none.
const struct launch_counter *launch_counters_first(const struct launch_counters *counters,
						   const struct gpu_kernel_row *launch);
const struct launch_counter *launch_counters_next(const struct launch_counters *counters,
						  const struct launch_counter *counter);
