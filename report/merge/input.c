#include "report/merge/state.h"

#define FAR_NS (INT64_MAX / 4)

int64_t time_moved(int64_t time_ns, int64_t offset_ns)
{
	int64_t sum = MAX(MIN(time_ns, FAR_NS), -FAR_NS) + MAX(MIN(offset_ns, FAR_NS), -FAR_NS);
	return MAX(MIN(sum, FAR_NS), -FAR_NS);
}

void row_move(const struct schema *schema, void *row, int64_t offset_ns)
{
	for (size_t i = 0; i < schema->column_count; i++) {
		int64_t *cell = cell_integer(row, &schema->columns[i]);
		if (schema->columns[i].is_instant && *cell != UNKNOWN)
			*cell = time_moved(*cell, offset_ns);
	}
}

void input_init(struct input *input, const struct profile *profile)
{
	*input = (struct input){ .profile = profile };
	for (int id = 0; id < TABLE_COUNT; id++)
		if (table_schemas[id].keyed)
			input->keys[id] = must_calloc(profile->tables[id].len + 1, sizeof(int64_t));
}

void input_fini(struct input *input)
{
	for (int id = 0; id < TABLE_COUNT; id++)
		free(input->keys[id]);
}

union any_row input_translate(const struct input *input, enum table_id id, const void *row)
{
	const struct schema *schema = &table_schemas[id];
	union any_row copy;
	memcpy(&copy, row, schema->row_size);
	for (size_t i = 0; i < schema->column_count; i++) {
		int64_t *cell = cell_integer(&copy, &schema->columns[i]);
		if (schema->columns[i].type == COLUMN_KEY)
			*cell = input->keys[schema->columns[i].target][*cell];
	}
	row_move(schema, &copy, input->offset_ns);
	return copy;
}

static void number_rows(const struct merge *merge, const struct input *input, enum table_id id)
{
	const struct table *table = &input->profile->tables[id];
	for (size_t key = 1; input->keys[id] && key <= table->len; key++)
		input->keys[id][key] = (int64_t)(merge->profile->tables[id].len + key);
}

void merge_copy_table(struct merge *merge, const struct input *input, enum table_id id)
{
	number_rows(merge, input, id);
	struct table_scan scan = { .table = &input->profile->tables[id] };
	for (const void *row; (row = table_scan_next(&scan));) {
		union any_row copy = input_translate(input, id, row);
		profile_add(merge->profile, id, &copy);
	}
}

// rocprof knows a GPU by its node or by its index, and psamp by both.
void merge_copy_gpus(struct merge *merge, struct input *input, int64_t host_if_unknown)
{
	table_each(gpu_row, gpu, &input->profile->tables[TABLE_GPUS]) {
		struct gpu_row row = *gpu;
		row.host = input->keys[TABLE_HOSTS][gpu->host] ?: host_if_unknown;
		uint64_t by_node = 2 * (uint64_t)row.host, by_index = by_node + 1;
		uint64_t key = row.node >= 0 ? map_get(&merge->gpus, by_node, (uint64_t)row.node)
					     : map_get(&merge->gpus, by_index, (uint64_t)row.index);
		key = key ?: (uint64_t)profile_add(merge->profile, TABLE_GPUS, &row);
		if (row.node >= 0)
			map_put(&merge->gpus, by_node, (uint64_t)row.node, key);
		if (row.index >= 0 && !map_get(&merge->gpus, by_index, (uint64_t)row.index))
			map_put(&merge->gpus, by_index, (uint64_t)row.index, key);
		input->keys[TABLE_GPUS][gpu->gpu] = (int64_t)key;
	}
}

void merge_cover(struct merge *merge, int64_t start_ns, int64_t end_ns)
{
	merge->start_ns = MIN(merge->start_ns, start_ns);
	merge->end_ns = MAX(merge->end_ns, end_ns);
}
