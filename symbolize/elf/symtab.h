// The function and variable names of one ELF symbol table, by address. libdwfl's own lookup scans
// the whole table, 19 ms each time at a million symbols. Read-only once built.
#pragma once

#include "symbolize/elf/image.h"

struct symtab {
	struct cursor symbols, names;
	uint64_t low_vaddr;
	uint64_t *index; // (address - low_vaddr) << 32 | symbol number
	size_t count;
};

struct symbol {
	const char *name;     // mangled; it belongs to the image
	uint64_t start, size; // size is 0 for assembly code that states none
	bool is_variable;
};

// These borrow the image, and return false if it has no such table with anything in it.
bool symtab_init_full(struct symtab *table, const struct image *image);
bool symtab_init_dynamic(struct symtab *table, const struct image *image);
void symtab_fini(struct symtab *table);

// The symbols by their rank in address order. Returns the ELF type. A damaged name is NULL.
int symtab_at(const struct symtab *table, size_t rank, struct symbol *found);
size_t symtab_count_below(const struct symtab *table, uint64_t vaddr);

// The symbol that covers vaddr, or else one with no size that is the nearest below it.
bool symtab_find(const struct symtab *table, uint64_t vaddr, struct symbol *found);
