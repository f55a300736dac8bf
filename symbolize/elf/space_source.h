// What a space needs from a live process or a core file.
#pragma once

#include "symbolize/elf/maps.h"
#include "symbolize/elf/memory.h"
#include "symbolize/names/perf_map.h"

// Each function gets memory.context.
struct space_source {
	struct memory_reader memory;
	bool (*read_maps)(void *context, struct text *out);
	// Opens the very file behind the mapping, or returns -1.
	int (*open_file)(void *context, const struct mapping *mapping);
	// Whether the same file is still mapped there.
	bool (*still_mapped)(void *context, const struct mapping *mapping);
	// The process's root, or -1 if it is ours.
	int (*open_root)(void *context);
	struct perf_map_owner (*identify)(void *context);
};
