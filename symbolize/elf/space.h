// The address space of one program image: which module is where. The list of mappings is read when
// an address falls outside it, and a mapping gets its module when an address first falls inside.
// A module that was ever bound stays held until the space is freed.
#pragma once

#include "symbolize/elf/module.h"
#include "symbolize/elf/space_source.h"

struct space {
	struct space_source source;
	struct module_cache *cache;
	struct mappings mappings;
	struct text maps_text;
	VEC(struct module *) held;
	struct module *jit;
	uint64_t walk, refreshed_walk;
	int64_t refreshed_ns, no_refresh_until_ns;
	struct parts parts;
};

struct space *space_new(struct module_cache *cache, const struct space_source *source);
void space_free(struct space *space);

// Starts a look at one stack. Within it the list is read again at most once, and each library that
// could have been unloaded is checked once. Mapping pointers hold until the list is read again.
void space_begin_walk(struct space *space);
void space_refresh(struct space *space);

// The executable mapping, with its module, of an address that a thread ran at; or NULL.
struct mapping *space_code(struct space *space, uint64_t address);

// The same for what may be any number: the list is not read again for it.
struct mapping *space_known_code(struct space *space, uint64_t address);

// What to add to the module's addresses to get the process's. 0 if it is not mapped.
uint64_t space_bias_of(const struct space *space, const struct module *module);

// Reads code from its file if it has one, and else from the process.
bool space_read_code(struct space *space, uint64_t address, void *buffer, size_t size);

// The variable at an address, if a symbol covers it. Its start is an address in the process.
// Returns the mapping of its file's code, or NULL.
const struct mapping *space_variable(struct space *space, uint64_t address, struct symbol *found);
