#include "core/sort.h"

#include <sys/mman.h>

#include "core/vec.h"

enum {
	DIGIT_BITS = 11,
	DIGITS = 1 << DIGIT_BITS,
	PASSES = 3,
};

uint64_t *sort_items_new(size_t count)
{
	size_t size = count * sizeof(uint64_t);
	void *items;
	if (size < 2 * HUGE_PAGE_BYTES || posix_memalign(&items, HUGE_PAGE_BYTES, size) != 0)
		return must_realloc(NULL, count + 1, sizeof(uint64_t));
	madvise(items, size, MADV_HUGEPAGE);
	return items;
}

static size_t digit_of(uint64_t item, int pass)
{
	return (item >> (32 + pass * DIGIT_BITS)) % DIGITS;
}

static void radix_sort(uint64_t *items, size_t count)
{
	if (count < 2)
		return;
	scoped_free uint64_t *spare = sort_items_new(count);
	uint64_t *from = items, *to = spare;
	size_t starts[PASSES][DIGITS + 1] = { 0 };
	for (size_t i = 0; i < count; i++) {
		starts[0][digit_of(items[i], 0) + 1]++;
		starts[1][digit_of(items[i], 1) + 1]++;
		starts[2][digit_of(items[i], 2) + 1]++;
	}
	for (int pass = 0; pass < PASSES; pass++) {
		size_t *next = starts[pass];
		for (size_t digit = 1; digit < DIGITS; digit++)
			next[digit] += next[digit - 1];
		for (size_t i = 0; i < count; i++)
			to[next[digit_of(from[i], pass)]++] = from[i];
		uint64_t *sorted = to;
		to = from;
		from = sorted;
	}
	memcpy(items, from, count * sizeof(*items));
}

// A linker lays most of a large table out in order already.
void sort_by_high_half(uint64_t *items, size_t count)
{
	size_t first = 0, length = 0; // of the longest run that is in order
	for (size_t start = 0, end = 1; start < count; start = end++) {
		while (end < count && items[end - 1] >> 32 <= items[end] >> 32)
			end++;
		first = end - start > length ? start : first;
		length = MAX(length, end - start);
	}
	if (length <= count / 2) {
		radix_sort(items, count);
		return;
	}
	size_t others = count - length;
	scoped_free uint64_t *rest = must_calloc(others + 1, sizeof(*rest));
	memcpy(rest, items, first * sizeof(*rest));
	memcpy(rest + first, items + first + length, (others - first) * sizeof(*rest));
	radix_sort(rest, others);
	memmove(items, items + first, length * sizeof(*items));
	for (; others; others--) {
		uint64_t item = rest[others - 1];
		// Where there are many others, few of the run lie between two of them.
		size_t below = length;
		for (size_t stride = 1; below && items[below - 1] > item; stride *= 2)
			below -= MIN(stride, below);
		below += sorted_count_up_to(items + below, length - below, sizeof(*items), item);
		memmove(items + below + others, items + below, (length - below) * sizeof(*items));
		items[below + others - 1] = item;
		length = below;
	}
}
