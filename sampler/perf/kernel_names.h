// The kernel's functions, from /proc/kallsyms, for --kernel.
#pragma once

#include "core/cursor.h"
#include "sampler/target.h"

// Why psamp may not sample the kernel or name its addresses, with the fix; or NULL if it may.
const char *kernel_names_refusal(void);

// Appends a frame for each of a sample's addresses. The list is read when the first comes.
void kernel_names_find(const struct targets *targets, struct cursor addresses,
		       struct kernel_frames *out);
