// Tables as RFC 4180 CSV in UTF-8. Text that a spreadsheet would run gets a ' in front.
#pragma once

#include "core/profile.h"
#include "core/reader.h"

// Of a table that is held in memory.
enum {
	MAX_KEPT_ROWS = 30000000
};

void csv_write_header(struct text *out, const struct profile *profile, enum table_id id);
void csv_write_row(struct text *out, const struct profile *profile, enum table_id id,
		   const void *row);
// A cell that is not text, as the file has it.
void csv_write_value(struct text *out, const struct column *column, const void *row);

// Appends the rows to a table of the profile. Columns are found by name. Keys are not checked
// against other tables.
bool csv_read_table(struct byte_source source, struct profile *profile, enum table_id id,
		    struct error *err);
