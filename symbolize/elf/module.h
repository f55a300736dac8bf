// A module is a file of code, shared by every process that maps it, or one process's JIT code.
// Nothing in it is parsed until it is needed.
//
// Threads: creating, holding and releasing modules, and unwinding, belong to one thread. The
// naming functions may run on any other at the same time, on a module that is held.
#pragma once

#include "core/journal.h"
#include "core/parts.h"
#include "symbolize/elf/debug_file.h"
#include "symbolize/elf/own_tables.h"

struct module;

// Keeps the modules in use, and the last few that were, so that short processes share their work.
struct module_cache *module_cache_new(const struct debug_options *options);
void module_cache_free(struct module_cache *cache);

// Has every file from now on looked at by this.
void module_cache_use_tables(struct module_cache *cache,
			     struct own_tables (*open)(const struct image *image));

// Frees the modules that nobody holds, for their descriptors.
void module_cache_give_back(struct module_cache *cache);

void module_hold(struct module *module);
void module_release(struct module *module);

// Never the same for two modules of one cache.
uint64_t module_id(const struct module *module);
const char *module_path(const struct module *module);
const struct image *module_image(const struct module *module); // NULL if there is no file
bool module_is_jit(const struct module *module);
// NULL unless it has tables that this reader has opened.
const void *module_own_tables(const struct module *module, const struct table_reader *reader);

// What a runtime has learnt of the file, and its `interpreter` column.
void *module_part(struct module *module, const struct part *part);
void module_set_interpreter(struct module *module, const char *name);

// Its row in modules.csv, with `symbols` as far as it is known yet.
struct module_row module_describe(const struct module *module);

// Passes on, once each, what went wrong with the module so far.
void module_report_problems(struct module *module,
			    void (*report)(const struct diagnostic_row *, void *), void *context);

// The symbol at an address of the file. It never waits for the network.
bool module_symbol(struct module *module, uint64_t vaddr, struct symbol *found);

// Where the function at an address starts, by its unwind entry or its symbol; else the address.
uint64_t module_function_start(struct module *module, uint64_t vaddr);

// The same with its end. Empty if that is not known.
struct code_range {
	uint64_t start, end;
};
struct code_range module_function_range(struct module *module, uint64_t vaddr);

// The frames at an address: at least one, outermost first, with `site` left 0. Their strings are
// interned in `strings`.
void module_name_address(struct module *module, uint64_t vaddr, struct strings *strings,
			 struct name_list *names);

// Whether another thread has been set to load its DWARF, so that names may have to wait for it.
bool module_is_read_ahead(const struct module *module);

// Whether those frames are of JIT code that the perf map does not list yet.
bool module_may_name_later(const struct module *module, const struct name_list *names);
// For JIT code: whether its process has ended, so that the perf map is final.
bool module_has_ended(const struct module *module);
// For JIT code: reads what is at the perf map's path now.
void module_reread_names(struct module *module);

// A module of a saved recording, from the files that are here now. The caller holds it.
struct module *module_reopen(struct module_cache *cache, const struct module_row *row);
