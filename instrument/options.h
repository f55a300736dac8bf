// What the user asks of tracing.
#pragma once

#include "core/vec.h"

// Each list is of extended regular expressions that are known to compile.
struct trace_options {
	struct string_list functions, excluded, modules, excluded_modules;
	int64_t least_ns; // of a call on the timeline
	bool with_traps;  // for tests: fills the bytes that should never run with int3
};
