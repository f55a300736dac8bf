// Demangled names, as people write them.
#pragma once

#include "core/text.h"

// Whether it can be a part of an identifier.
bool is_word_character(char c);

// A function's name without its parameters, template arguments, return type and clone suffixes.
void short_name(struct text *out, const char *name);

// <Pool as core::ops::Drop>::drop becomes Pool::drop, for where a cut would take the function's
// name.
void drop_trait(struct text *name);
