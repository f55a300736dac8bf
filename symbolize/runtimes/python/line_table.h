// From a place in a code object's bytecode to its source line, in each version's format.
#pragma once

#include "core/cursor.h"

// `offset` is in bytes. Gives 0 for code that has no line, and -1 for an offset beyond the table.
int python_line_at(int minor, struct cursor table, int first_line, uint64_t offset);
