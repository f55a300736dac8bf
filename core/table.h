// Rows of one struct type, described by a schema so that the journal and the CSV code can read and
// write any of them. Every field of a row is an int64_t or a string.
#pragma once

#include "core/text.h"

// An integer that is not known. An unknown key is 0 and an unknown string is NULL.
#define UNKNOWN INT64_MIN

enum column_type {
	COLUMN_INTEGER,
	COLUMN_ADDRESS,
	COLUMN_TEXT,
	COLUMN_WORD, // an index into `words`
	COLUMN_KEY,  // the number, from 1, of a row of table `target`
	COLUMN_REAL, // a number that may be a fraction; see real_cell()
};

// The cell of a COLUMN_REAL holds the bits of a finite double. UNKNOWN's are those of -0.
static inline int64_t real_cell(double value)
{
	int64_t cell;
	memcpy(&cell, &value, sizeof(cell));
	return !__builtin_isfinite(value) ? UNKNOWN : cell == UNKNOWN ? 0 : cell;
}

// NaN for one that is not known.
static inline double real_value(int64_t cell)
{
	double value;
	memcpy(&value, &cell, sizeof(value));
	return cell != UNKNOWN && __builtin_isfinite(value) ? value : __builtin_nan("");
}

// The fewest digits that read back as the same number, or nothing if it is not known.
void text_real(struct text *out, int64_t cell);

struct column {
	const char *name;
	size_t offset;
	enum column_type type;
	int target;
	bool required;		  // a key that is never 0
	bool optional;		  // a zip may lack it
	bool may_be_minus_one;	  // where other numbers have no sign
	bool is_instant;	  // a time from the recording's start
	bool is_subject;	  // what --include and --exclude match in place of a stack
	bool is_word;		  // text from a list that may grow, always in small letters
	const char *const *words; // ends in NULL
};

struct schema {
	const char *name;
	size_t row_size;
	const struct column *columns;
	size_t column_count;
	bool keyed;    // the first column numbers the rows
	bool optional; // a zip may lack it
	bool derived;  // totals of other tables, made afresh for each output and never read
	bool streamed; // grows with time, so it moves to a scratch file and can only be scanned
};

#define COLUMN(row, field, kind, ...)                                                              \
	{                                                                                          \
		.name = #field, .offset = offsetof(struct row, field), .type = COLUMN_##kind,      \
		__VA_ARGS__                                                                        \
	}

#define SCHEMA(title, row, list, ...)                                                              \
	{                                                                                          \
		.name = (title), .row_size = sizeof(struct row), .columns = (list),                \
		.column_count = ARRAY_SIZE(list), __VA_ARGS__                                      \
	}

static inline int64_t *cell_integer(const void *row, const struct column *column)
{
	return (int64_t *)((const char *)row + column->offset);
}

static inline const char **cell_text(const void *row, const struct column *column)
{
	return (const char **)((const char *)row + column->offset);
}

// The first column after the row's own key that has keys of that table, or NULL.
const struct column *schema_key_to(const struct schema *schema, int target);

#define schema_each(column, schema)                                                                \
	for (const struct column *(column) = (schema)->columns;                                    \
	     (column) < (schema)->columns + (schema)->column_count; (column)++)

static inline bool column_is_key_to(const struct column *column, int target)
{
	return column->type == COLUMN_KEY && column->target == target;
}

// Sets every cell to unknown.
void row_clear(const struct schema *schema, void *row);

struct table {
	const struct schema *schema;
	size_t len;
	struct text memory; // the rows that are not in the scratch file
	size_t spilled;	    // the number that are
	int scratch_fd;
};

void table_init(struct table *table, const struct schema *schema);
void table_fini(struct table *table);

// Copies the row, but not its strings.
void table_append(struct table *table, const void *row);

// Only for tables that are not streamed. The pointer holds until the next append.
static inline void *table_at(const struct table *table, size_t index)
{
	return table->memory.at + index * table->schema->row_size;
}

#define table_each(type, row, table)                                                               \
	for (struct type *row = (void *)(table)->memory.at;                                        \
	     (row) && (row) < (struct type *)(table)->memory.at + (table)->len; (row)++)

// A pass over any table, in order. Start it with only `table` set.
struct table_scan {
	const struct table *table;
	size_t next, buffered_first, buffered_count;
	int64_t buffer[2048];
};

// The next row, which holds until the next call, or NULL.
const void *table_scan_next(struct table_scan *scan);

#define table_scan_each(type, row, of)                                                             \
	for (struct table_scan scan_ = { .table = (of) }; scan_.table; scan_.table = NULL)         \
		for (const struct type *row; ((row) = table_scan_next(&scan_));)

// Takes over `with`.
static inline void table_replace(struct table *table, const struct table *with)
{
	table_fini(table);
	*table = *with;
}

// Passes a copy of each row to `edit`, and keeps it, as changed, if that returns true.
void table_rewrite(struct table *table, bool (*edit)(void *row, void *context), void *context);
