// The profile in a journal that its psamp did not finish.
#pragma once

#include "core/journal.h"
#include "symbolize/names/rename.h"

// Names what the journal has not, or with a --debug-dir everything. `debug` may be NULL.
// Says which parts are damaged.
struct profile *salvage_journal(const struct journal *journal, const char *name,
				const struct debug_options *debug, int64_t most_stacks);
