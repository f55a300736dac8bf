// The tables that a language keeps in a file for its own tracebacks. Stripping leaves them, and
// where they cover an address they come before symbols, DWARF and CFI. Any thread may read them.
#pragma once

#include "core/journal.h"
#include "symbolize/elf/symtab.h"
#include "symbolize/unwind/rule.h"

// Outermost first.
struct name_list {
	struct name_record *at;
	size_t len, cap;
};

struct table_reader {
	const char *word; // for the `symbols` column of a file that has no others
	// NULL if the file has none. The result borrows the image, and is released with free().
	void *(*open)(const struct image *image);
	// Each of these returns false for an address that the tables do not cover.
	bool (*find_symbol)(const void *tables, uint64_t vaddr, struct symbol *found);
	bool (*find_rule)(const void *tables, uint64_t vaddr, struct rule *rule);
	bool (*add_names)(const void *tables, uint64_t vaddr, struct strings *strings,
			  struct name_list *names);
};

// All zeros if a file has none.
struct own_tables {
	const struct table_reader *reader;
	void *tables;
};
