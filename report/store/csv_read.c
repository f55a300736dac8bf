#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <strings.h>

#include "report/store/csv.h"
#include "report/store/csv_scan.h"

// Unpacked. What psamp does not know is held in memory, also of a table that is not.
#define MAX_FOREIGN_BYTES (256 * MIB)

// A word that psamp does not know counts as the first, and is kept as it is.
static void read_word(struct csv_scan *scan, int index, const struct column *column, int64_t *value,
		      struct text *foreign)
{
	const char *cell = csv_scan_word(scan, index);
	for (*value = 0; *cell && column->words[*value]; ++*value)
		if (strcasecmp(column->words[*value], cell) == 0)
			return;
	*value = 0;
	foreign_add(foreign, column->name, cell);
}

static const char *small_word(struct csv_scan *scan, int index)
{
	const char *word = csv_scan_word(scan, index);
	for (char *at = (char *)word; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return word;
}

static const char *unguarded(const char *cell)
{
	return cell + (*cell == '\'');
}

static bool read_address(struct csv_scan *scan, int index, int64_t *value, struct error *err)
{
	const char *cell = csv_scan_word(scan, index);
	if (!*cell)
		return true;
	char *end;
	errno = 0;
	*value = (int64_t)strtoull(cell, &end, 16);
	return (strncasecmp(cell, "0x", 2) == 0 && !*end && !errno) ||
	       csv_scan_fail(scan, err, "\"%.40s\" is not a valid address; it must start with 0x",
			     cell);
}

// pandas writes the second.
static bool is_minus_one(const char *cell)
{
	return same_string(cell, "-1") || same_string(cell, "-1.0");
}

static bool read_cell(struct csv_scan *scan, int index, const struct column *column, void *row,
		      struct text *foreign, struct error *err)
{
	switch (column->type) {
	case COLUMN_TEXT:
		*cell_text(row, column) = unguarded(column->is_word ? small_word(scan, index)
								    : csv_scan_cell(scan, index));
		return true;
	case COLUMN_WORD:
		read_word(scan, index, column, cell_integer(row, column), foreign);
		return true;
	case COLUMN_REAL:
		return csv_scan_real(scan, index, column->name, cell_integer(row, column), err);
	case COLUMN_ADDRESS:
		return read_address(scan, index, cell_integer(row, column), err);
	default:
		if (!column->may_be_minus_one || !is_minus_one(csv_scan_word(scan, index)))
			return csv_scan_integer(scan, index, column->name,
						cell_integer(row, column), err);
		*cell_integer(row, column) = -1;
		return true;
	}
}

// A value of meta.csv is text, a word or a number, by its key. *digits is room for the last.
static bool tidy_meta(struct csv_scan *scan, const int *indexes, struct meta_row *row,
		      struct text *digits, struct error *err)
{
	if (same_string(row->key, "verdict") || same_string(row->key, "mode"))
		row->value = small_word(scan, indexes[1]);
	if (same_string(row->key, "start_utc"))
		row->value = csv_scan_word(scan, indexes[1]);
	if (!ends_with(row->key, "_ns") && !ends_with(row->key, "_hz") &&
	    !same_string(row->key, "exit_status") && !same_string(row->key, "format_version"))
		return true;
	int64_t number = UNKNOWN;
	if (!csv_scan_integer(scan, indexes[1], row->key, &number, err))
		return false;
	text_truncate(digits, 0);
	if (number != UNKNOWN)
		text_int(digits, number);
	row->value = text_string(digits);
	return true;
}

static bool find_columns(struct csv_scan *scan, const struct schema *schema, int *indexes,
			 struct error *err)
{
	const char *names[MAX_COLUMNS + 1] = { 0 };
	for (size_t i = 0; i < schema->column_count; i++)
		names[i] = schema->columns[i].name;
	csv_scan_header(scan, names);
	if (scan->reader.failed)
		return fail(err, 0, "%s is damaged or cut short", scan->name);
	for (size_t i = 0; i < schema->column_count; i++) {
		indexes[i] = csv_scan_column(scan, names[i]);
		if (indexes[i] < -1 || (indexes[i] < 0 && !schema->columns[i].optional))
			return fail(err, 0, "%s has %s column \"%s\" in its header", scan->name,
				    indexes[i] < -1 ? "more than one" : "no", names[i]);
	}
	return true;
}

struct foreign_column {
	int index;
	const char *name;
};

struct foreign_columns {
	struct foreign_column *at;
	size_t len, cap;
};

// Of several with one name, the first. One without a name, such as pandas's index, is left out.
static void find_foreign_columns(const struct csv_scan *scan, struct profile *profile,
				 enum table_id id, const int *indexes, struct foreign_columns *out)
{
	scoped(map_fini) struct map taken = { 0 };
	for (size_t i = 0; i < table_schemas[id].column_count; i++)
		map_put(&taken, (uint64_t)indexes[i], 0, 1);
	const char *name = scan->header.at;
	for (size_t i = 0; i < scan->column_count; i++, name += strlen(name) + 1) {
		const char *kept = strings_intern(&profile->strings, unguarded(name));
		if (*kept && !map_get(&taken, i, 0) &&
		    foreign_names_add(&profile->foreign_columns[id], kept))
			vec_push(out, { (int)i, kept });
	}
}

static void note_unknown_word(const struct csv_scan *scan, struct profile *profile,
			      const struct schema *schema, const char *foreign)
{
	for (size_t i = 0; i < schema->column_count && !profile->unknown_word; i++) {
		scoped_free char *word = foreign_find(foreign, schema->columns[i].name);
		scoped_free char *note =
			word ? must_format("the %s \"%.40s\" in %s", schema->columns[i].name, word,
					   scan->name)
			     : NULL;
		profile->unknown_word = strings_intern(&profile->strings, note);
	}
}

bool csv_read_table(struct byte_source source, struct profile *profile, enum table_id id,
		    struct error *err)
{
	const struct schema *schema = &table_schemas[id];
	scoped_free char *name = must_format("%s.csv", schema->name);
	scoped(csv_scan_fini) struct csv_scan scan = { .reader.source = source, .name = name };
	int indexes[MAX_COLUMNS] = { 0 };
	if (!find_columns(&scan, schema, indexes, err))
		return false;
	scoped_vec struct foreign_columns others = { 0 };
	find_foreign_columns(&scan, profile, id, indexes, &others);
	scoped_text digits = { 0 }, foreign = { 0 };
	size_t foreign_bytes = 0;
	while (csv_scan_next(&scan, err)) {
		union any_row row;
		row_clear(schema, &row);
		text_truncate(&foreign, 0);
		for (size_t i = 0; i < schema->column_count; i++)
			if (!read_cell(&scan, indexes[i], &schema->columns[i], &row, &foreign, err))
				return false;
		if (foreign.len && !profile->unknown_word)
			note_unknown_word(&scan, profile, schema, foreign.at);
		vec_each(other, &others)
			foreign_add(&foreign, other->name,
				    unguarded(csv_scan_cell(&scan, other->index)));
		size_t strings = profile->strings.owned.len;
		*row_foreign(schema, &row) =
			foreign.len ? strings_intern(&profile->strings, foreign.at) : NULL;
		foreign_bytes += profile->strings.owned.len > strings ? foreign.len : 0;
		if (foreign_bytes > MAX_FOREIGN_BYTES)
			return csv_scan_fail(
				&scan, err,
				"the columns that psamp does not know hold more than the 256 MiB that it keeps; remove them");
		if (id == TABLE_META &&
		    !tidy_meta(&scan, indexes, (struct meta_row *)row.strings, &digits, err))
			return false;
		if (schema->keyed && row.cells[0] != (int64_t)profile->tables[id].len + 1)
			return csv_scan_fail(
				&scan, err,
				"the rows must be in the order of %s, from 1; sort them by that column",
				schema->columns[0].name);
		if (!schema->streamed && profile->tables[id].len >= MAX_KEPT_ROWS)
			return csv_scan_fail(
				&scan, err,
				"there are more rows than the %d that psamp reads of such a table",
				MAX_KEPT_ROWS);
		profile_add(profile, id, &row);
	}
	return !scan.failed;
}
