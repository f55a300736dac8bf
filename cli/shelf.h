// The files that a recording writes while it goes on: their names, and how long they stay.
#pragma once

#include "cli/settings.h"
#include "report/output.h"

// Why one is written.
enum occasion {
	OCCASION_NONE,
	OCCASION_PERIOD,
	OCCASION_STALL,
	OCCASION_FINDING,
	OCCASION_SIGNAL,
};

// Start it with the first three.
struct shelf {
	const struct settings *settings;
	char *target_name; // owned
	int target_pid;
	VEC(struct shelved) files; // that may have to go, oldest first
	int64_t counts[OCCASION_SIGNAL];
};

// Adds a path that is free, with the time in it, beside where the output was asked for.
void shelf_name(const struct shelf *shelf, enum occasion occasion, struct text *path);

// A file has been written, or where that failed its journal is kept. Removes those that it makes
// needless. With --rotate, the occasion is why the period has ended.
void shelf_add(struct shelf *shelf, int dir_fd, const char *name, enum occasion occasion,
	       int64_t end_ns);
void shelf_fini(struct shelf *shelf);
