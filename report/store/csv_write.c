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

void csv_write_header(struct text *out, const struct schema *schema)
{
	for (size_t i = 0; i < schema->column_count; i++)
		text_printf(out, "%s%c", schema->columns[i].name,
			    i + 1 < schema->column_count ? ',' : '\n');
}

void csv_write_value(struct text *out, const struct column *column, const void *row)
{
	int64_t value = *cell_integer(row, column);
	if (column->type == COLUMN_WORD)
		text_add(out, column->words[value]);
	else if (column->type == COLUMN_ADDRESS && value != UNKNOWN)
		text_printf(out, "0x%" PRIx64, (uint64_t)value);
	else if (value != (column->type == COLUMN_KEY ? 0 : UNKNOWN))
		text_int(out, value);
}

void csv_write_row(struct text *out, const struct schema *schema, const void *row)
{
	for (size_t i = 0; i < schema->column_count; i++) {
		const struct column *column = &schema->columns[i];
		if (column->type == COLUMN_TEXT)
			write_text(out, *cell_text(row, column));
		else
			csv_write_value(out, column, row);
		text_char(out, i + 1 < schema->column_count ? ',' : '\n');
	}
}
