// The tables by which Go prints its own tracebacks, from 1.18 on: functions, lines, inlined calls
// and frame sizes. All addresses here are the file's.
#pragma once

#include "symbolize/elf/module.h"

struct go_tables {
	const struct image *image;
	struct cursor names, units, files, values, functions;
	uint64_t function_count, text, function_data;
	bool has_start_lines; // from 1.20 on, which moves what follows them
	struct code_range data, bss, types;
};

struct go_function {
	const char *name;
	uint64_t start, end;
	struct cursor record;
};

struct go_place {
	const char *function, *file; // the second may be NULL
	int line;
};

enum {
	MAX_GO_PLACES = 64
};

extern const struct table_reader go_table_reader;

// Whether Go's linker made the file, whichever its release.
bool go_made(const struct image *image);

bool go_function_at(const struct go_tables *tables, uint64_t vaddr, struct go_function *found);
bool go_function_named(const struct go_tables *tables, const char *name, struct go_function *found);

// The calls that are inlined at an address, innermost first, and then its function. Returns how
// many that makes.
size_t go_places_at(const struct go_tables *tables, uint64_t vaddr,
		    struct go_place places[MAX_GO_PLACES]);
