// One unit's table in .debug_line, of DWARF 2 to 5. The table is a program that writes a row of
// address, file and line at a time. libdw stores and sorts all the rows, which takes 130 ms and
// 90 MB for CPython. Here one pass notes where the program can be resumed, and a lookup runs it
// from the nearest such place. The answers are those of dwarf_getsrc_die().
#pragma once

#include "core/cursor.h"

struct line_sections {
	struct cursor line, line_str, str;
};

// Borrows the sections' bytes and `unit_folder`, which may be NULL. NULL if the table is damaged.
struct line_program *line_program_new(const struct line_sections *sections, uint64_t offset,
				      const char *unit_folder);
void line_program_free(struct line_program *program);

struct line_place {
	uint64_t file;
	int line;
};

// False if no row covers the address.
bool line_program_find(const struct line_program *program, uint64_t vaddr, struct line_place *out);

// The path of a file by its number, or NULL. It is absolute if the table or the unit says what it
// is relative to, and it belongs to the program.
const char *line_program_file(struct line_program *program, uint64_t number);
