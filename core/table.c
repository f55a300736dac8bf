#include "core/table.h"

#include <math.h>

#include "core/io.h"

#define SPILL_BYTES (256 * KIB)

void row_clear(const struct schema *schema, void *row)
{
	memset(row, 0, schema->row_size);
	for (size_t i = 0; i < schema->column_count; i++) {
		const struct column *column = &schema->columns[i];
		if (column->type == COLUMN_INTEGER || column->type == COLUMN_ADDRESS ||
		    column->type == COLUMN_REAL)
			*cell_integer(row, column) = UNKNOWN;
	}
}

const struct column *schema_key_to(const struct schema *schema, int target)
{
	for (size_t i = schema->keyed; i < schema->column_count; i++)
		if (column_is_key_to(&schema->columns[i], target))
			return &schema->columns[i];
	return NULL;
}

void table_init(struct table *table, const struct schema *schema)
{
	*table = (struct table){ .schema = schema, .scratch_fd = -1 };
}

void table_fini(struct table *table)
{
	text_fini(&table->memory);
	fd_drop(&table->scratch_fd);
	table->len = table->spilled = 0;
}

// If the disk is full, the rows simply stay in memory.
static void spill(struct table *table)
{
	if (table->scratch_fd < 0)
		table->scratch_fd = open_scratch();
	off_t offset = (off_t)(table->spilled * table->schema->row_size);
	ssize_t wrote = pwrite(table->scratch_fd, table->memory.at, table->memory.len, offset);
	if (wrote != (ssize_t)table->memory.len)
		return;
	table->spilled = table->len;
	text_truncate(&table->memory, 0);
}

void table_append(struct table *table, const void *row)
{
	size_t size = table->schema->row_size;
	text_bytes(&table->memory, row, size);
	table->len++;
	if (table->schema->streamed && table->len % (SPILL_BYTES / size) == 0)
		spill(table);
}

const void *table_scan_next(struct table_scan *scan)
{
	const struct table *table = scan->table;
	size_t size = table->schema->row_size;
	size_t index = scan->next;
	if (index >= table->len)
		return NULL;
	scan->next++;
	if (index >= table->spilled)
		return table->memory.at + (index - table->spilled) * size;
	if (index >= scan->buffered_first + scan->buffered_count) {
		size_t want = MIN(sizeof(scan->buffer) / size, table->spilled - index) * size;
		scan->buffered_first = index;
		scan->buffered_count =
			read_at(table->scratch_fd, scan->buffer, want, index * size) / size;
		if (!scan->buffered_count)
			return NULL;
	}
	return (const char *)scan->buffer + (index - scan->buffered_first) * size;
}

void table_rewrite(struct table *table, bool (*edit)(void *row, void *context), void *context)
{
	struct table edited;
	table_init(&edited, table->schema);
	scoped_free void *copy = must_malloc(table->schema->row_size);
	struct table_scan scan = { .table = table };
	for (const void *row; (row = table_scan_next(&scan));) {
		memcpy(copy, row, table->schema->row_size);
		if (edit(copy, context))
			table_append(&edited, copy);
	}
	table_fini(table);
	*table = edited;
}

void text_real(struct text *out, int64_t cell)
{
	double value = real_value(cell);
	if (isnan(value))
		return;
	char digits[32];
	format_array(digits, "%.0f", fabs(value) < 1e19 ? value : 0);
	for (int count = 15; count <= 17 && real_cell(strtod(digits, NULL)) != cell; count++)
		format_array(digits, "%.*g", count, value);
	text_add(out, digits);
}
