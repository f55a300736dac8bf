// What --keep has on disk: the journals of the current period and of the one before, and a zip
// with the looks behind all findings so far. Together they make one profile.
#pragma once

#include "core/journal.h"
#include "symbolize/names/rename.h"

enum kept_file {
	KEPT_CURRENT,
	KEPT_EARLIER,
	KEPT_FINDINGS,
	KEPT_FILE_COUNT
};

// From the name of either journal. The caller frees it.
char *kept_path(const char *journal, enum kept_file which);

struct kept {
	const struct journal *earlier, *current; // the first may be NULL
	const struct profile *findings;		 // or NULL
	int64_t most_stacks;			 // 0 for what the journals say
	// For journals whose psamp did not end: their name, and where to find the names that they
	// lack. Else NULL.
	const char *salvaged;
	const struct debug_options *debug;
};

struct profile *kept_join(const struct kept *kept);

// Takes over both, of which *findings may be NULL. The second is a look with new findings.
void kept_add_finding(struct profile **findings, struct profile *taken);
