#include "core/sort.h"

enum {
	DIGIT_BITS = 11,
	DIGITS = 1 << DIGIT_BITS
};

static void radix_sort(uint64_t *items, size_t count)
{
	if (count < 2)
		return;
	scoped_free uint64_t *spare = must_calloc(count, sizeof(*spare));
	uint64_t *from = items, *to = spare;
	for (int shift = 32; shift < 64; shift += DIGIT_BITS) {
		size_t next[DIGITS + 1] = { 0 };
		for (size_t i = 0; i < count; i++)
			next[(from[i] >> shift) % DIGITS + 1]++;
		for (size_t digit = 1; digit < DIGITS; digit++)
			next[digit] += next[digit - 1];
		for (size_t i = 0; i < count; i++)
			to[next[(from[i] >> shift) % DIGITS]++] = from[i];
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
	for (size_t start = 0, end = 1; end <= count; end++) {
		if (end < count && items[end - 1] >> 32 <= items[end] >> 32)
			continue;
		first = end - start > length ? start : first;
		length = MAX(length, end - start);
		start = end;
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
	while (others) {
		bool from_run = length && items[length - 1] > rest[others - 1];
		items[--count] = from_run ? items[--length] : rest[--others];
	}
}
