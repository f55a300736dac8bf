#include "sampler/record/period_keys.h"

static bool is_renumbered(int table)
{
	return table == TABLE_PROCESSES || table == TABLE_THREADS;
}

static void remember(struct remembered_rows *rows, enum table_id table, const union any_row *row)
{
	const struct schema *schema = &table_schemas[table];
	void *copy = map_get_pointer(&rows->by_key, table, (uint64_t)row->cells[0])
			     ?: must_malloc(schema->row_size);
	memcpy(copy, row, schema->row_size);
	schema_each(column, schema)
	{
		if (column->type == COLUMN_TEXT)
			*cell_text(copy, column) =
				strings_intern(&rows->strings, *cell_text(copy, column));
	}
	map_put_pointer(&rows->by_key, table, (uint64_t)row->cells[0], copy);
}

static void forget(struct remembered_rows *rows)
{
	map_fini_freeing(&rows->by_key);
	strings_fini(&rows->strings);
}

// Whatever a process's or a thread's own row refers to has its key by now, or stays without.
static void write_definition(struct period_keys *keys, enum table_id table, union any_row row)
{
	uint64_t lasting = (uint64_t)row.cells[0];
	if (keys->has_periods)
		remember(&keys->now, table, &row);
	if (keys->is_later_period) {
		const struct column *up = schema_key_to(&table_schemas[table], TABLE_PROCESSES);
		int64_t *process = cell_integer(&row, up);
		*process = (int64_t)map_get(&keys->keys, TABLE_PROCESSES, (uint64_t)*process);
		if (up->required && !*process)
			return;
		int64_t *last = table == TABLE_THREADS ? &keys->last_thread : &keys->last_process;
		row.cells[0] = (int64_t)map_get(&keys->keys, table, lasting) ?: ++*last;
		map_put(&keys->keys, table, lasting, (uint64_t)row.cells[0]);
	}
	journal_add(keys->journal, (int)table, &row);
}

// The row of one that the journal lacks, and the last period had. Else its key is 0.
static union any_row row_to_carry(const struct period_keys *keys, enum table_id table, int64_t key)
{
	union any_row row = { 0 };
	const void *earlier = map_get_pointer(&keys->before.by_key, table, (uint64_t)key);
	if (earlier && !map_get(&keys->keys, table, (uint64_t)key))
		memcpy(&row, earlier, table_schemas[table].row_size);
	return row;
}

static void define(struct period_keys *keys, enum table_id table, union any_row row)
{
	int64_t process = row.cells[offsetof(struct thread_row, process) / sizeof(int64_t)];
	union any_row owner =
		row_to_carry(keys, TABLE_PROCESSES, table == TABLE_THREADS ? process : 0);
	if (owner.cells[0])
		write_definition(keys, TABLE_PROCESSES, owner);
	write_definition(keys, table, row);
}

int64_t period_key(struct period_keys *keys, enum table_id table, int64_t lasting)
{
	if (!keys->is_later_period)
		return lasting;
	union any_row earlier = row_to_carry(keys, table, lasting);
	if (earlier.cells[0])
		define(keys, table, earlier);
	return (int64_t)map_get(&keys->keys, table, (uint64_t)lasting);
}

void period_keys_add(struct period_keys *keys, int type, const void *row)
{
	const struct schema *schema = &table_schemas[type == RECORD_WAIT ? TABLE_WAITS : type];
	union any_row copy = { 0 };
	memcpy(&copy, row, schema->row_size);
	if (is_renumbered(type)) {
		define(keys, (enum table_id)type, copy);
		return;
	}
	for (size_t i = 0; keys->is_later_period && i < schema->column_count; i++) {
		const struct column *column = &schema->columns[i];
		if (column->type != COLUMN_KEY || !is_renumbered(column->target))
			continue;
		int64_t *key = cell_integer(&copy, column);
		*key = period_key(keys, (enum table_id)column->target, *key);
		if (column->required && !*key)
			return;
	}
	journal_add(keys->journal, type, &copy);
}

void period_keys_turn(struct period_keys *keys)
{
	forget(&keys->before);
	map_fini(&keys->keys);
	*keys = (struct period_keys){ keys->journal, true, true, .before = keys->now };
}

void period_keys_fini(struct period_keys *keys)
{
	forget(&keys->now);
	forget(&keys->before);
	map_fini(&keys->keys);
}
