// Finds a module's separate debug file. Only one whose build id or checksum matches is accepted.
#pragma once

#include "core/vec.h"
#include "symbolize/elf/debug_query.h"

struct debug_answer {
	struct image *image;  // the caller's to free, or NULL
	const char *source;   // "build-id", "debuglink", "debug-dir" or "debuginfod"
	struct error problem; // its text is empty unless a file was refused or a download failed
};

void debug_file_find(const struct debug_query *query, struct debug_answer *answer);
