#include "core/map.h"
#include "core/profile.h"
#include "core/sort.h"
#include "tests/unit/unit.h"

static void map_agrees_with_an_array(void **state)
{
	enum {
		KEYS = 300
	};
	uint64_t seed = 1, values[KEYS] = { 0 };
	scoped(map_fini) struct map map = { 0 };
	for (uint64_t step = 1; step < 20000; step++) {
		uint64_t key = random_below(&seed, KEYS);
		values[key] = random_below(&seed, 2) ? step : 0;
		values[key] ? map_put(&map, key, key % 3, step) : map_remove(&map, key, key % 3);
		key = random_below(&seed, KEYS);
		assert_int_equal(map_get(&map, key, key % 3), values[key]);
		assert_int_equal(map_get(&map, key, 3), 0);
	}
}

static void min_and_max_evaluate_once(void **state)
{
	int calls = 0;
	assert_int_equal(MIN(++calls, 9), 1);
	assert_int_equal(MAX(0, MIN(9, ++calls)), 2);
}

static void sorting_is_stable(void **state)
{
	enum {
		COUNT = 5000
	};
	static uint64_t items[COUNT];
	uint64_t seed = 2;
	for (uint64_t in_order = 0; in_order < COUNT - 100; in_order += 700) {
		uint64_t sum = 0;
		for (uint64_t i = 0; i < COUNT; i++) {
			items[i] = (i - 100 < in_order ? i / 5 : random_below(&seed, 999)) * 4297001
					   << 32 |
				   i;
			sum += items[i];
		}
		sort_by_high_half(items, COUNT);
		for (size_t i = 0; i < COUNT; i++) {
			assert_true(i == 0 || items[i - 1] < items[i]);
			sum -= items[i];
		}
		assert_int_equal(sum, 0);
	}
}

static bool keep_even(void *row, void *context)
{
	return ((struct sample_row *)row)->time_ns % 2 == 0;
}

static void a_streamed_table_leaves_memory_and_comes_back_in_order(void **state)
{
	scoped_profile *profile = profile_new();
	struct table *samples = &profile->tables[TABLE_SAMPLES];
	for (int64_t i = 0; i < 100000; i++)
		profile_add(profile, TABLE_SAMPLES, &(struct sample_row){ .time_ns = i });
	assert_true(samples->memory.len <= 256 * KIB);
	table_rewrite(samples, keep_even, NULL);
	int64_t next = 0;
	table_scan_each(sample_row, sample, samples) {
		assert_int_equal(sample->time_ns, next);
		next += 2;
	}
	assert_int_equal(next, 100000);
}

int main(void)
{
	const struct CMUnitTest containers[] = {
		cmocka_unit_test(map_agrees_with_an_array),
		cmocka_unit_test(min_and_max_evaluate_once),
		cmocka_unit_test(sorting_is_stable),
		cmocka_unit_test(a_streamed_table_leaves_memory_and_comes_back_in_order),
	};
	return cmocka_run_group_tests(containers, NULL, NULL);
}
