#include "core/vec.h"

void *vec_grow(void *items, size_t *cap, size_t want, size_t item_size)
{
	if (items && want <= *cap)
		return items;
	*cap = MAX(MAX(want, *cap * 2), 4);
	return must_realloc(items, *cap, item_size);
}

size_t sorted_count_up_to(const void *items, size_t count, size_t item_size, uint64_t key)
{
	size_t low = 0, high = count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (*(const uint64_t *)((const char *)items + middle * item_size) <= key)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

int compare_leading_u64(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

bool ids_contain(const struct ids *ids, int id)
{
	vec_each(entry, ids)
		if (*entry == id)
			return true;
	return false;
}
