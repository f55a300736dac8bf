#pragma once

#include "core/text.h"

// Appends the source-level form of a C++ or Rust name, or else the name, less any @VERSION.
void demangle_into(struct text *out, const char *name);
