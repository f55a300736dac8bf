// Tables as RFC 4180 CSV in UTF-8. Text that a spreadsheet would run gets a ' in front.
#pragma once

#include "core/error.h"
#include "core/profile.h"

void csv_write_header(struct text *out, const struct schema *schema);
void csv_write_row(struct text *out, const struct schema *schema, const void *row);

// Gives up to `size` bytes: 0 at the end, negative on an error.
struct byte_source {
	int64_t (*read)(void *context, void *buffer, size_t size);
	void *context;
};

// Appends the rows to a table of the profile. Columns are found by name. Keys are not checked
// against other tables.
bool csv_read_table(struct byte_source source, struct profile *profile, enum table_id id,
		    struct error *err);
