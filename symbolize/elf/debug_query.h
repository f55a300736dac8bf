// Where debug files are looked for, and what is known of the one that is wanted.
#pragma once

#include "symbolize/elf/image.h"

struct debug_options {
	const char *const *dirs; // --debug-dir
	size_t dir_count;
	bool debuginfod;
	bool no_lines;
	bool reads_ahead; // names are wanted as soon as the stacks are known, as in a dump
	// Told of each download, from any thread. May be NULL.
	void (*progress)(const char *module_path, int64_t bytes, int64_t total_bytes);
};

struct debug_query {
	const struct debug_options *options;
	const char *path, *build_id; // of the module; the id is hex, or empty
	const struct image *image;   // may be NULL
	int root_fd;		     // the target's root, or -1 for ours
	const char *named;	     // a path to try first, or NULL
};
