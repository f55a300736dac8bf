// The functions that a module takes from others, by the slots that the loader fills in for them.
#pragma once

#include "core/map.h"
#include "symbolize/elf/module.h"

// Maps each slot's address to the name, which belongs to the image. Returns false if the loader
// would write into the code too.
bool imports_map_slots(const struct image *image, struct map *names);

// Takes the next function off a module's dynamic symbols. Returns its name, or NULL at the end.
const char *imports_next_function(struct cursor *symbols, struct cursor names, Elf64_Sym *symbol);

// The sections of the procedure linkage tables.
static const char *const linkage_tables[] = { ".plt", ".plt.sec", ".plt.got" };
bool imports_is_table(const struct image *image, uint64_t vaddr);

// The slot of an entry in a procedure linkage table, or 0 if that code is no such thing.
uint64_t imports_slot_of_entry(const struct image *image, uint64_t vaddr);

// A string of the dynamic section, such as DT_SONAME: the `nth` with that tag, or NULL.
const char *imports_dynamic_string(const struct image *image, uint64_t tag, size_t nth);

// The extent of a section, or an empty range.
struct code_range section_range(const struct image *image, const char *name);
