// The libraries whose calls --api traces by patching, and which of their functions those are.
#pragma once

#include "instrument/options.h"
#include "symbolize/elf/module.h"

// By what it exports, since packages bring renamed copies.
bool api_is_in(const struct trace_options *options, const struct image *image);

// Whether that symbol of such a library is one of its calls. If so, adds the name that its users
// know it by. That name passes too.
bool api_call_name(const char *symbol, struct text *out);

// Visits each address that the module could put into a table of functions. That leaves out C++'s
// virtual functions, of which a launch calls dozens.
void api_each_taken_address(const struct image *image, void (*visit)(uint64_t vaddr, void *context),
			    void *context);
