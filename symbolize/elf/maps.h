// The lines of /proc/PID/maps.
#pragma once

#include "core/text.h"
#include "core/vec.h"

struct mapping {
	uint64_t start, end, offset;
	uint64_t device, inode;
	const char *path; // without " (deleted)"; empty for anonymous memory
	bool writable, executable, shared, deleted;

	// Set when an address first lands in it.
	struct module *module;
	uint64_t bias; // address in the process minus address in the file
	uint64_t verified_walk;
	bool provisional; // the list alone cannot tell whether that module still holds
};

struct mappings {
	struct mapping *at;
	size_t len, cap;
};

// Replaces *out, in address order. The paths point into `text`, which this changes.
void maps_parse(char *text, struct mappings *out);

// Appends a line that maps_parse() reads.
void maps_add_line(struct text *out, const struct mapping *mapping);

struct mapping *maps_find(const struct mappings *mappings, uint64_t address);

static inline bool mapping_same_file(const struct mapping *a, const struct mapping *b)
{
	return a->inode == b->inode && a->device == b->device;
}
