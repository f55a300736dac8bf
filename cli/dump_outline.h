// What `dump` prints of processes that it may not trace.
#pragma once

#include "sampler/proc/outline.h"

void write_outline_text(struct text *out, const struct outline *outline);
// With the keys of a whole dump, as far as they are known.
void write_outline_json(struct text *out, const struct outline *outline, const char *refusal);
