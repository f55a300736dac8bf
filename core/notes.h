// What psamp could not see, and what it did to the target: the rows of diagnostics.csv.
#pragma once

#include "core/journal.h"

struct note {
	struct diagnostic_row row;
	int64_t written; // how much of the count is in the recording's journal
};

// All zeros is an empty list.
struct notes {
	VEC(struct note) list;
	struct strings strings;
};

// Counts one occurrence. `code` is a literal. Past a few messages for one code, they share a row.
void notes_add(struct notes *notes, const char *code, const char *fmt, ...) PRINTF(3, 4);

void notes_count(struct notes *notes, const char *code, uint64_t count, const char *message);
// Writes what is new since the last such call, or with `all` everything.
void notes_write(struct notes *notes, struct journal *journal, bool all);
// The recording has a new journal, which is to have them all.
void notes_rewind(struct notes *notes);
void notes_forget(struct notes *notes, const char *code);
void notes_fini(struct notes *notes);
