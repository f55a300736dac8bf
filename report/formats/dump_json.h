// The last look as JSON. docs/usage.md has the keys.
#pragma once

#include "core/profile.h"

void write_dump_json(struct text *out, const struct profile *profile);
