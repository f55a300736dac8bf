// What a function's 64-bit x86 code calls and refers to. A stripped library has no names for most
// of its frames, and a tail call leaves none at all, but the caller still says what it asked for.
#pragma once

#include "symbolize/elf/module.h"
#include "symbolize/x86_64/decode.h"

struct callee {
	const char *name; // mangled, or ""; it belongs to the module
	uint64_t vaddr;	  // if it is in the same module, else 0
};

// Of a call or a jump that ends at `end_vaddr`. The module must have an image.
struct callee x86_callee(struct module *module, const struct instruction *call, uint64_t end_vaddr);
struct callee x86_callee_before(struct module *module, uint64_t return_vaddr);

// Whether the function at `vaddr` has the address of that variable in one of its instructions.
bool x86_function_refers_to(struct module *module, uint64_t vaddr, uint64_t variable_vaddr);
// The first such address, or 0.
uint64_t x86_first_reference(struct module *module, uint64_t vaddr);
