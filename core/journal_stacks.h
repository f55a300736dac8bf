// Makes a profile's frames and stacks from a journal's, within a number of rows.
#pragma once

#include "core/definitions.h"

// After the last definition. The rows that the profile has by then get its own keys of stacks.
void journal_stacks_build(struct definitions *definitions, const struct journal *journal,
			  size_t most_rows);

// From the journal's key to the profile's. False if there is no such stack. `unwind` may be NULL.
bool journal_stacks_translate(struct definitions *definitions, int64_t *stack, int64_t *unwind);
