// Reads the records of a CSV file, also after a spreadsheet or an editor has saved it: with
// another separator or encoding, a title above the header, blank rows, or spaces around cells.
#pragma once

#include "core/error.h"
#include "core/reader.h"
#include "core/vec.h"

// Start it with only `reader.source` and `name` set.
struct csv_scan {
	struct reader reader;
	const char *name; // for messages
	char separator;
	bool padded; // the header has spaces around its cells, so those in rows mean nothing
	int64_t line, next_line;
	struct text cells; // each ends in a NUL
	VEC(size_t) starts;
	struct text header; // its names, each ending in a NUL
	size_t column_count;
	bool failed; // the error has been set
};

// Finds the header: the record near the top that has most of these names, which end in NULL.
// Returns how many it has.
size_t csv_scan_header(struct csv_scan *scan, const char *const *names);
// The index of the column with that name, -1 if there is none, or -2 if there are several.
int csv_scan_column(const struct csv_scan *scan, const char *name);
// False at the end, or with `failed` set.
bool csv_scan_next(struct csv_scan *scan, struct error *err);
void csv_scan_fini(struct csv_scan *scan);

// A cell of the present record; empty for a column that is not there.
const char *csv_scan_cell(const struct csv_scan *scan, int column);
// The same without the spaces around it.
const char *csv_scan_word(struct csv_scan *scan, int column);
// Reads a whole number, and leaves *value alone if the cell is empty. `what` names it in an error.
bool csv_scan_integer(struct csv_scan *scan, int column, const char *what, int64_t *value,
		      struct error *err);
// Reads any number, as real_cell() keeps it. An empty cell, "nan" and "inf" are UNKNOWN.
bool csv_scan_real(struct csv_scan *scan, int column, const char *what, int64_t *value,
		   struct error *err);
// Sets the error, with the file and line in front, and is false.
bool csv_scan_fail(struct csv_scan *scan, struct error *err, const char *fmt, ...) PRINTF(3, 4);
