// Whether `psamp run` loads its shim and its OpenCL layer into the command, and the variables that
// do that.
#pragma once

#include "cli/settings.h"

enum {
	GPU_AUTO,
	GPU_ON,
	GPU_OFF
};

struct shim_plan {
	struct string_list
		environment; // all that the command gets: those of -e, and then the shim's
	struct strings strings;
	bool has_shim, has_layer;
	char channel[96]; // empty with neither
};

// The shim's file, beside psamp or in its ../lib/psamp; the caller frees it. NULL if it is missing.
char *shim_find(struct error *err);
// `parent_pid` is that of the psamp that starts the command. A missing shim is said, and no
// failure.
void shim_plan_init(struct shim_plan *plan, const struct settings *settings, int parent_pid);
void shim_plan_fini(struct shim_plan *plan);
