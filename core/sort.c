#include "core/sort.h"

enum {
	DIGIT_BITS = 11,
	DIGITS = 1 << DIGIT_BITS
};

void sort_by_high_half(uint64_t *items, size_t count)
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
