// Names of JIT code from /tmp/perf-PID.map: lines of "START SIZE name", in hex, that the runtime
// appends. Of the lines that cover an address, the last one holds.
#pragma once

#include "core/map.h"
#include "core/text.h"

// Says where a process's map is, and whether a file there is its own.
struct perf_map_owner {
	int pid; // in its own namespace
	uid_t uid;
	time_t started;
};

struct perf_map_entry {
	uint64_t start, size;
	size_t line;
	const char *name;
};

// All zeros is an empty map.
struct perf_map {
	VEC(struct perf_map_entry) entries;
	struct strings names;
	uint64_t largest_size, parsed_bytes;
	uint64_t tail_hash; // of the last bytes parsed
	size_t lines, bad_lines;
};

// Reads the whole lines that have been added to the file since the last call.
void perf_map_update(struct perf_map *map, int fd);
const char *perf_map_find(const struct perf_map *map, uint64_t address);
void perf_map_fini(struct perf_map *map);
