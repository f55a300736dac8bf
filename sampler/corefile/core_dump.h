// A core file as a source of targets: one look at it, judged as a live process's would be.
#pragma once

#include "core/profile.h"
#include "sampler/config.h"

struct core_request {
	int fd; // borrowed
	const char *name;
	const char *exe, *sysroot; // each may be NULL
};

// NULL if the core cannot be read.
struct profile *core_dump(const struct core_request *request, const struct sampler_config *config,
			  struct error *err);
