#include "report/text/table_text.h"

#include "report/formats/json.h"
#include "report/store/csv.h"

// A longer cell is shown whole, and pushes the rest of its row aside.
enum {
	MAX_WIDTH = 60
};

// With no row, the column's name.
static void format_cell(struct text *cell, const struct column *column, const void *row)
{
	text_truncate(cell, 0);
	if (!row)
		text_add(cell, column->name);
	else if (column->type == COLUMN_TEXT)
		text_printable(cell, *cell_text(row, column) ?: "");
	else
		csv_write_value(cell, column, row);
}

static void write_row(struct text *out, const struct schema *schema, const size_t *widths,
		      const void *row)
{
	scoped_text cell = { 0 };
	size_t start = out->len, end = 0;
	for (size_t i = 0; i < schema->column_count; i++) {
		const struct column *column = &schema->columns[i];
		format_cell(&cell, column, row);
		size_t length = utf8_length(text_string(&cell)), begin = end + (i ? 2 : 0);
		bool to_left = column->type == COLUMN_TEXT || column->type == COLUMN_WORD;
		end = begin + widths[i];
		if (!length)
			continue;
		text_add(out, i ? "  " : "");
		text_pad(out, start, to_left ? begin : end - length);
		text_add(out, cell.at);
	}
	text_char(out, '\n');
}

void write_table_text(struct spool *spool, const struct table *table)
{
	const struct schema *schema = table->schema;
	size_t widths[MAX_COLUMNS] = { 0 };
	scoped_text cell = { 0 };
	struct table_scan scan = { .table = table };
	const void *row = NULL;
	do {
		for (size_t i = 0; i < schema->column_count; i++) {
			format_cell(&cell, &schema->columns[i], row);
			widths[i] = MAX(widths[i], MIN(utf8_length(text_string(&cell)), MAX_WIDTH));
		}
	} while ((row = table_scan_next(&scan)));
	scan = (struct table_scan){ .table = table };
	do {
		write_row(&spool->text, schema, widths, row);
		spool_drain(spool);
	} while (!spool->errnum && (row = table_scan_next(&scan)));
}

static void write_json_cell(struct text *out, const struct column *column, const void *row)
{
	int64_t value = column->type == COLUMN_TEXT ? 0 : *cell_integer(row, column);
	if (column->type == COLUMN_TEXT)
		json_string(out, column->name, *cell_text(row, column));
	else if (column->type == COLUMN_WORD)
		json_string(out, column->name, column->words[value]);
	else if (column->type == COLUMN_REAL)
		json_real(out, column->name, real_value(value));
	else if (column->type == COLUMN_ADDRESS)
		json_address(out, column->name, value);
	else
		json_integer(out, column->name,
			     column->type == COLUMN_KEY && !value ? UNKNOWN : value);
}

void write_table_json(struct spool *spool, const struct table *table)
{
	struct text *out = &spool->text;
	struct table_scan scan = { .table = table };
	text_char(out, '[');
	for (const void *row; !spool->errnum && (row = table_scan_next(&scan));
	     spool_drain(spool)) {
		text_add(out, scan.next > 1 ? ",\n{" : "\n{");
		for (size_t i = 0; i < table->schema->column_count; i++)
			write_json_cell(out, &table->schema->columns[i], row);
		text_char(out, '}');
	}
	text_add(out, "]\n");
}
