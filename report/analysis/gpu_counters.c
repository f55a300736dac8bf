#include "report/analysis/gpu_counters.h"

#include <math.h>

static struct counted_kernel *kernel_of(struct counted_kernels *counted, const char *name)
{
	bool added;
	size_t number = map_number(&counted->numbers, (uintptr_t)name, 0, &added);
	if (added)
		vec_push(&counted->all, { .kernel = name, .total_ns = UNKNOWN });
	return vec_item(&counted->all, number - 1);
}

static int compare_times(const void *first, const void *second)
{
	const struct counted_kernel *a = first, *b = second;
	return COMPARE(b->total_ns, a->total_ns) ?: COMPARE(b->launches, a->launches) ?: strcmp(a->kernel ?: "", b->kernel ?: "");
}

void counted_kernels_init(struct counted_kernels *counted, const struct profile *profile)
{
	*counted = (struct counted_kernels){ 0 };
	scoped(map_fini) struct map places = { 0 };
	table_scan_each(gpu_counter_row, row, &profile->tables[TABLE_GPU_COUNTERS]) {
		double value = real_value(row->value);
		if (isnan(value))
			continue;
		struct counted_kernel *kernel = kernel_of(counted, row->kernel);
		size_t place = map_get(&places, (uintptr_t)row->kernel, (uintptr_t)row->counter);
		if (!place) {
			vec_push(&kernel->counters,
				 { row->counter, .least = value, .most = value });
			place = kernel->counters.len;
			map_put(&places, (uintptr_t)row->kernel, (uintptr_t)row->counter, place);
		}
		struct counter_total *total = vec_item(&kernel->counters, place - 1);
		double launches = (double)++total->launches;
		total->mean += value / launches - total->mean / launches;
		total->least = MIN(total->least, value);
		total->most = MAX(total->most, value);
		kernel->launches = MAX(kernel->launches, total->launches);
	}
	table_each(gpu_summary_row, row, &profile->tables[TABLE_GPU_SUMMARY])
		if (counted_kernel_named(counted, row->kernel))
			kernel_of(counted, row->kernel)->total_ns = row->total_ns;
	vec_sort(&counted->all, compare_times);
	for (size_t i = 0; i < counted->all.len; i++)
		map_put(&counted->numbers, (uintptr_t)counted->all.at[i].kernel, 0, i + 1);
}

void counted_kernels_fini(struct counted_kernels *counted)
{
	vec_each(kernel, &counted->all)
		vec_fini(&kernel->counters);
	vec_fini(&counted->all);
	map_fini(&counted->numbers);
}

const struct counted_kernel *counted_kernel_named(const struct counted_kernels *counted,
						  const char *kernel)
{
	size_t number = map_get(&counted->numbers, (uintptr_t)kernel, 0);
	return number ? vec_item(&counted->all, number - 1) : NULL;
}

static uint64_t launch_key(int64_t process, int64_t gpu, const char *kernel)
{
	const int64_t parts[] = { process, gpu, (intptr_t)kernel };
	return hash_bytes(parts, sizeof(parts));
}

void launch_counters_init(struct launch_counters *counters, const struct profile *profile)
{
	*counters = (struct launch_counters){ 0 };
	scoped(map_fini) struct map lasts = { 0 };
	table_scan_each(gpu_counter_row, row, &profile->tables[TABLE_GPU_COUNTERS]) {
		if (row->start_ns == UNKNOWN)
			continue;
		vec_push(&counters->all, { .name = row->counter, .value = row->value });
		uint64_t key = launch_key(row->process, row->gpu, row->kernel),
			 start = (uint64_t)row->start_ns, last = map_get(&lasts, key, start);
		if (last)
			vec_item(&counters->all, last - 1)->next = counters->all.len;
		else
			map_put(&counters->firsts, key, start, counters->all.len);
		map_put(&lasts, key, start, counters->all.len);
	}
}

void launch_counters_fini(struct launch_counters *counters)
{
	vec_fini(&counters->all);
	map_fini(&counters->firsts);
}

const struct launch_counter *launch_counters_first(const struct launch_counters *counters,
						   const struct gpu_kernel_row *launch)
{
	size_t number =
		map_get(&counters->firsts, launch_key(launch->process, launch->gpu, launch->kernel),
			(uint64_t)launch->start_ns);
	return number ? vec_item(&counters->all, number - 1) : NULL;
}

const struct launch_counter *launch_counters_next(const struct launch_counters *counters,
						  const struct launch_counter *counter)
{
	return counter->next ? vec_item(&counters->all, counter->next - 1) : NULL;
}
