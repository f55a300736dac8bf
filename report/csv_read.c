#include <errno.h>
#include <inttypes.h>

#include "report/csv.h"

#define MAX_RECORD_BYTES (4 * MIB)
enum {
	END = -1
};

struct reader {
	struct byte_source source;
	const struct schema *schema;
	char buffer[16 * KIB];
	size_t next, filled;
	bool failed;
	int64_t line;
	struct text cells; // each ends in a NUL
	VEC(size_t) starts;
	VEC(const struct column *) columns; // of each cell; NULL for one that is not known
};

static int peek(struct reader *reader)
{
	if (reader->next == reader->filled) {
		int64_t got = reader->source.read(reader->source.context, reader->buffer,
						  sizeof(reader->buffer));
		reader->failed |= got < 0;
		reader->next = 0;
		reader->filled = (size_t)MAX(got, 0);
	}
	return reader->filled ? (unsigned char)reader->buffer[reader->next] : END;
}

static int take(struct reader *reader)
{
	int c = peek(reader);
	reader->next += c != END;
	reader->line += c == '\n';
	return c;
}

// False at the end of the input, or with `failed` set if the record is malformed.
static bool read_record(struct reader *reader)
{
	while (peek(reader) == '\n' || peek(reader) == '\r')
		take(reader);
	if (peek(reader) == END)
		return false;
	text_truncate(&reader->cells, 0);
	reader->starts.len = 0;
	vec_push(&reader->starts, 0);
	bool quoted = false;
	while (reader->cells.len < MAX_RECORD_BYTES && peek(reader) != END &&
	       (quoted || (peek(reader) != '\n' && peek(reader) != '\r'))) {
		int c = take(reader);
		if (c == '"' && !(quoted && peek(reader) == '"')) {
			quoted = !quoted;
		} else if (c == ',' && !quoted) {
			text_char(&reader->cells, '\0');
			vec_push(&reader->starts, reader->cells.len);
		} else {
			text_char(&reader->cells, (char)(c == '"' ? take(reader) : c));
		}
	}
	text_char(&reader->cells, '\0');
	reader->failed |= quoted || reader->cells.len > MAX_RECORD_BYTES;
	return !reader->failed;
}

static bool parse_cell(const char *cell, const struct column *column, void *row)
{
	if (column->type == COLUMN_TEXT) {
		*cell_text(row, column) = cell + (*cell == '\'');
		return true;
	}
	if (!*cell)
		return true;
	for (int64_t word = 0; column->type == COLUMN_WORD && column->words[word]; word++) {
		*cell_integer(row, column) = word;
		if (strcmp(column->words[word], cell) == 0)
			return true;
	}
	char *end;
	errno = 0;
	int64_t value = column->type == COLUMN_ADDRESS ? (int64_t)strtoull(cell, &end, 16)
						       : strtoll(cell, &end, 10);
	*cell_integer(row, column) = value;
	return column->type != COLUMN_WORD && !*end && !errno &&
	       (value >= 0 || column->type == COLUMN_ADDRESS);
}

static bool read_header(struct reader *reader, struct error *err)
{
	const struct schema *schema = reader->schema;
	bool has_first = false;
	if (read_record(reader)) {
		vec_each(start, &reader->starts) {
			const char *name = reader->cells.at + *start;
			name += starts_with(name, "\xef\xbb\xbf") ? 3 : 0;
			const struct column *column = NULL;
			for (size_t i = 0; i < schema->column_count; i++)
				column = strcmp(schema->columns[i].name, name) == 0
						 ? &schema->columns[i]
						 : column;
			has_first |= column == schema->columns;
			vec_push(&reader->columns, column);
		}
	}
	return has_first || fail(err, 0, "%s.csv has no column \"%s\" in its first line",
				 schema->name, schema->columns[0].name);
}

static bool read_rows(struct reader *reader, struct profile *profile, enum table_id id,
		      struct error *err)
{
	const struct schema *schema = reader->schema;
	while (read_record(reader)) {
		if (reader->starts.len != reader->columns.len)
			return fail(err, 0,
				    "%s.csv, line %" PRId64
				    ": it has %zu cells, and the header %zu",
				    schema->name, reader->line, reader->starts.len,
				    reader->columns.len);
		union any_row row;
		row_clear(schema, &row);
		for (size_t i = 0; i < reader->starts.len; i++) {
			const char *cell = reader->cells.at + reader->starts.at[i];
			if (reader->columns.at[i] && !parse_cell(cell, reader->columns.at[i], &row))
				return fail(err, 0,
					    "%s.csv, line %" PRId64 ": \"%.40s\" is not a valid %s",
					    schema->name, reader->line, cell,
					    reader->columns.at[i]->name);
		}
		if (schema->keyed && row.cells[0] != (int64_t)profile->tables[id].len + 1)
			return fail(err, 0,
				    "%s.csv, line %" PRId64
				    ": the rows must be in the order of %s, from 1",
				    schema->name, reader->line, schema->columns[0].name);
		profile_add(profile, id, &row);
	}
	return !reader->failed || fail(err, 0, "%s.csv is damaged or cut short at line %" PRId64,
				       schema->name, reader->line);
}

bool csv_read_table(struct byte_source source, struct profile *profile, enum table_id id,
		    struct error *err)
{
	struct reader reader = { .source = source, .schema = &table_schemas[id], .line = 1 };
	bool good = read_header(&reader, err) && read_rows(&reader, profile, id, err);
	text_fini(&reader.cells);
	vec_fini(&reader.starts);
	vec_fini(&reader.columns);
	return good;
}
