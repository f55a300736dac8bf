#include "report/analysis/range_index.h"

static int compare_ranges(const void *first, const void *second)
{
	const struct indexed_range *a = first, *b = second;
	if (a->thread != b->thread)
		return COMPARE(a->thread, b->thread);
	return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns)
					  : COMPARE(b->end_ns, a->end_ns);
}

static const struct indexed_range *open_at(const struct indexed_range *range, int64_t time_ns)
{
	while (range && range->end_ns <= time_ns)
		range = range->outer;
	return range;
}

void range_index_init(struct range_index *index, const struct profile *profile,
		      bool (*is_wanted)(const char *domain))
{
	*index = (struct range_index){ 0 };
	table_scan_each(range_row, range, &profile->tables[TABLE_RANGES])
		if (is_wanted(range->domain) && range->end_ns > range->start_ns)
			vec_push(index, { range->thread, range->start_ns, range->end_ns,
					  range->name, NULL });
	vec_sort(index, compare_ranges);
	vec_each(range, index)
		if (range > index->at && range[-1].thread == range->thread)
			range->outer = open_at(range - 1, range->start_ns);
}

const struct indexed_range *range_index_find(const struct range_index *index, int64_t thread,
					     int64_t time_ns)
{
	size_t low = 0, high = index->len;
	struct indexed_range wanted = { .thread = thread,
					.start_ns = time_ns,
					.end_ns = INT64_MIN };
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (compare_ranges(&index->at[middle], &wanted) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low && index->at[low - 1].thread == thread ? open_at(&index->at[low - 1], time_ns)
							  : NULL;
}

const struct indexed_range *range_around(const struct indexed_range *range, int64_t time_ns)
{
	return open_at(range->outer, time_ns);
}
