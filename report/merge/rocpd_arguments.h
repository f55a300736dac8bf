// The arguments of a call in a rocpd database, in the words that `--api hip` has for them.
#pragma once

#include "core/table.h"

// Appends "name=value", after a space if `out` is not empty. Returns the bytes that the argument
// tells of, or UNKNOWN.
int64_t rocpd_write_argument(struct text *out, const char *name, const char *value);
