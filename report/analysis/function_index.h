// The distinct functions and GPU kernels of a profile, as functions.csv tells them apart, each with
// a label that is short where that leaves no two alike.
#pragma once

#include "core/profile.h"

struct indexed_function {
	const struct frame_row *frame; // its first; NULL for a kernel
	const char *name, *label;
};

struct function_index {
	VEC(struct indexed_function) all;
	uint32_t *of_frame; // by key: an index into those
	struct map kernels;
	struct strings strings;
};

void function_index_init(struct function_index *index, const struct profile *profile);
void function_index_fini(struct function_index *index);

// The name must be that of one of the profile's kernels.
size_t function_index_kernel(const struct function_index *index, const char *name);
const char *function_index_kernel_label(const struct function_index *index, const char *name);
