// The rest of the program's own OpenCL loader. The layer calls nothing else.
#pragma once

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>

#include "gpu/opencl/calls.h"
#include "gpu/shim/channel.h"

extern cl_icd_dispatch next;

// One call. No function has more arguments, or any that is not a number or a pointer.
struct call {
	enum opencl_call function;
	uintptr_t arguments[14];
	struct ring_record record;
};
