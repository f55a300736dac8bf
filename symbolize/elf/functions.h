// What a module's tables say of its functions, for those who read its code. Every address is the
// file's own. The module must have an image, and each call may wait for its indexes.
#pragma once

#include "symbolize/elf/module.h"
#include "symbolize/unwind/eh_frame.h"

// A file that no process need have mapped. The caller holds it.
struct module *module_open(struct module_cache *cache, const char *path, struct error *err);

struct function_symbol {
	const char *name; // mangled; it belongs to the module
	uint64_t start, size;
	bool is_resolver; // an IFUNC, which only picks the code that will run
};

// Visits those that start in the range. Aliases follow one another.
void module_each_function(struct module *module, struct code_range range,
			  void (*visit)(const struct function_symbol *symbol, void *context),
			  void *context);
#define WHOLE_MODULE ((struct code_range){ 0, UINT64_MAX })

// Whether it has no names beyond those that it exports.
bool module_is_stripped(struct module *module);

// The extent of the .eh_frame entry for an address, or an empty range.
struct code_range module_unwind_entry(struct module *module, uint64_t vaddr);
size_t module_unwind_entry_count(struct module *module);
struct code_range module_unwind_entry_by_rank(struct module *module, size_t rank);

enum stack_depth {
	DEPTH_UNKNOWN,	// there is no unwind information
	DEPTH_OF_CALL,	// sp points at the return address
	DEPTH_IN_FRAME, // or it has no caller
};
enum stack_depth module_stack_depth(struct module *module, uint64_t vaddr);

// Adds where exceptions land in the function at that address. False if its table cannot be read.
bool module_landings(struct module *module, uint64_t vaddr, struct landings *out);
void module_landings_by_rank(struct module *module, size_t rank, struct landings *out);
