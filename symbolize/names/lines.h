// Source files, lines and inlined calls from an image's DWARF. Use each from one thread at a time.
#pragma once

#include <elfutils/libdw.h>

#include "core/vec.h"
#include "symbolize/elf/debug_file.h"

struct source_frame {
	const char *function; // mangled if the DWARF has that; may be NULL
	const char *file;     // may be NULL
	int line;	      // 0 if unknown
};

// Outermost first: the function itself, then what is inlined into it.
struct source_frames {
	struct source_frame *at;
	size_t len, cap;
};

// Borrows the image. NULL if its DWARF cannot be opened. `query` serves to find a dwz file.
struct lines *lines_open(const struct image *image, const struct debug_query *query);
void lines_free(struct lines *lines);

// Leaves *out empty if nothing is known. Its strings belong to `lines`.
void lines_find(struct lines *lines, uint64_t vaddr, struct source_frames *out);

// A function, an inlined call or a block.
struct scope {
	Dwarf_Die die;
	size_t function; // the index of the function or inlined call that it is, or is a block of
	// Where that has come to.
	const char *file; // may be NULL
	int line;	  // 0 if unknown
};

struct scopes {
	struct scope *at;
	size_t len, cap;
};

// Those that hold the address, outermost first.
void lines_find_scopes(struct lines *lines, uint64_t vaddr, struct scopes *out);

// False beyond the last unit.
bool lines_unit(struct lines *lines, size_t index, Dwarf_Die *unit);

// What the lookups so far have met.
struct lines_flaws {
	bool unreadable, missing_shared_file, missing_split_unit, damaged_line_table;
};
struct lines_flaws lines_flaws(const struct lines *lines);
