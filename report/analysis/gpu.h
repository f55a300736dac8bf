// What the GPU tables add up to.
#pragma once

#include "core/profile.h"

static inline int64_t kernel_duration_ns(const struct gpu_kernel_row *kernel)
{
	return kernel->start_ns >= 0 && kernel->end_ns > kernel->start_ns
		       ? kernel->end_ns - kernel->start_ns
		       : 0;
}

// Makes gpu_summary afresh from the kernels, the longest first.
void profile_total_kernels(struct profile *profile);
// "GPU 1", with its host if there are several.
void write_gpu_label(struct text *out, const struct profile *profile, const struct gpu_row *gpu);
// The top kernels with their counters, and each GPU's busy share. gpu_summary must be up to date.
void write_gpu_summary(struct text *out, const struct profile *profile, size_t limit);
