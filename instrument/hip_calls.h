// What the arguments and results of HIP's calls mean.
#pragma once

#include "core/table.h"

struct hip_call {
	const char *name;
	const uint64_t *words; // the arguments as they were passed: at least 9
	const char *kernel;    // for a launch, if its name is known
};

// How many of the words that psamp reads of such a call are passed on the stack.
uint32_t hip_stack_words(const char *name);

// The address of the kernel or module function that the call launches, or 0.
uint64_t hip_launched_by(const struct hip_call *call);

// Adds the main ones, such as "bytes=4096 direction=host-to-gpu stream=0". Returns the bytes that
// it allocates, copies or sets, or UNKNOWN.
int64_t hip_write_arguments(struct text *out, const struct hip_call *call);

// Adds nothing for a call that returns no hipError_t.
void hip_write_result(struct text *out, const char *name, uint32_t result);
