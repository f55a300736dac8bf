// Untrusted text within XML or HTML.
#pragma once

#include "core/text.h"

// Made printable, cut to `columns`, and escaped.
void markup_text(struct text *out, const char *string, size_t columns);
// Only escaped: for lines that are printable already.
void markup_lines(struct text *out, const char *lines);
