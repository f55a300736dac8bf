// What a program calls the object at an address, from its DWARF: a part of a static variable, or
// what a thread's variables or the static ones lead to. The work is bounded, but takes
// milliseconds.
#pragma once

#include "symbolize/names/sought.h"

enum naming {
	NAMING_FOUND,
	NAMING_NONE,
	NAMING_LATER, // another thread is using the DWARF
};

// For an object inside the variable at `start`, whose name *name has: adds the rest of the path.
enum naming variables_name_part(const struct sought_object *sought, struct module *module,
				uint64_t bias, uint64_t start, struct text *name);

// For any other.
enum naming variables_name_through(const struct sought_object *sought, struct text *name);
