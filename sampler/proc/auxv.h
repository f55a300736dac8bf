// What the kernel told a program at its start, from /proc/PID/auxv.
#pragma once

#include "core/base.h"

// Addresses in the process. Each is 0 if there is none, or the list cannot be read.
struct auxv {
	uint64_t vdso, loader;
	uint64_t headers; // the program's own program headers
	uint64_t path;	  // the string that execve was given
	bool is_32_bit;
};

struct auxv auxv_read(int tid);
