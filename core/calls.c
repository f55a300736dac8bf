#include "core/calls.h"

int compare_calls(const void *first, const void *second)
{
	const struct call_row *a = first, *b = second;
	return COMPARE(b->total_ns, a->total_ns) ?: COMPARE(b->count, a->count) ?: strcmp(a->function ?: "", b->function ?: "") ?: COMPARE(a->process, b->process);
}

void profile_settle_calls(struct profile *profile)
{
	struct table *table = &profile->tables[TABLE_CALLS], kept;
	table_init(&kept, table->schema);
	scoped(map_fini) struct map names = { 0 }, seen = { 0 };
	for (size_t i = table->len; i--;) {
		const struct call_row *row = table_at(table, i);
		bool added;
		uint64_t name = map_number(&names, (uintptr_t)row->function,
					   (uintptr_t)row->module_name, &added);
		map_number(&seen, (uint64_t)row->process, name, &added);
		if (added)
			table_append(&kept, row);
	}
	if (kept.len)
		qsort(kept.memory.at, kept.len, sizeof(struct call_row), compare_calls);
	table_replace(table, &kept);
}
