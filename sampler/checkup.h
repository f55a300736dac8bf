// What `psamp doctor` reports. Each check tries the real thing where that is harmless.
#pragma once

#include "core/error.h"
#include "core/vec.h"

struct check {
	const char *name;
	enum {
		CHECK_OK,
		CHECK_LIMITED,
		CHECK_FAILED
	} status;
	struct error result; // what works, or what does not and the fix
};

struct checks {
	struct check *at;
	size_t len, cap;
};

void check_machine(struct checks *checks);

// Never stops the process.
void check_process(struct checks *checks, int pid);
