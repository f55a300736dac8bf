#include <inttypes.h>

#include "report/store/csv.h"

// Python's csv module refuses a longer field by default.
enum {
	MAX_CELL_CHARACTERS = 131000
};

static void write_text(struct text *out, const char *string)
{
	if (!string || !*string)
		return;
	bool quoted = string[strcspn(string, ",\"\r\n")];
	text_add(out, quoted ? "\"" : "");
	text_add(out, strchr("=+-@\t\r'", *string) ? "'" : "");
	for (int count = 0; *string && count < MAX_CELL_CHARACTERS; count++) {
		uint32_t c = utf8_next(&string);
		if (c == '"')
			text_char(out, '"');
		// Tables are often shown with `unzip -p`, so nothing in them may drive a terminal.
		if ((c < 0x20 && !strchr("\t\n\r", (int)c)) || (c >= 0x7f && c < 0xa0)) {
			text_printf(out, "\\x%02x", c);
			count += 3;
		} else {
			text_codepoint(out, c);
		}
	}
	text_add(out, quoted ? "\"" : "");
}

void csv_write_header(struct text *out, const struct profile *profile, enum table_id id)
{
	const struct schema *schema = &table_schemas[id];
	for (size_t i = 0; i < schema->column_count; i++)
		text_printf(out, "%s%s", i ? "," : "", schema->columns[i].name);
	vec_each(name, &profile->foreign_columns[id]) {
		text_char(out, ',');
		write_text(out, *name);
	}
	text_char(out, '\n');
}

void csv_write_value(struct text *out, const struct column *column, const void *row)
{
	int64_t value = *cell_integer(row, column);
	if (column->type == COLUMN_WORD)
		text_add(out, column->words[value]);
	else if (column->type == COLUMN_REAL)
		text_real(out, value);
	else if (column->type == COLUMN_ADDRESS && value != UNKNOWN)
		text_printf(out, "0x%" PRIx64, (uint64_t)value);
	else if (value != (column->type == COLUMN_KEY ? 0 : UNKNOWN))
		text_int(out, value);
}

static bool write_foreign(struct text *out, const char *foreign, const char *name)
{
	scoped_free char *cell = foreign_find(foreign, name);
	write_text(out, cell);
	return cell != NULL;
}

void csv_write_row(struct text *out, const struct profile *profile, enum table_id id,
		   const void *row)
{
	const struct schema *schema = &table_schemas[id];
	const char *foreign = *row_foreign(schema, row);
	for (size_t i = 0; i < schema->column_count; i++) {
		const struct column *column = &schema->columns[i];
		if (i)
			text_char(out, ',');
		if (column->type == COLUMN_TEXT)
			write_text(out, *cell_text(row, column));
		else if (!foreign || !write_foreign(out, foreign, column->name))
			csv_write_value(out, column, row);
	}
	vec_each(name, &profile->foreign_columns[id]) {
		text_char(out, ',');
		write_foreign(out, foreign, *name);
	}
	text_char(out, '\n');
}
