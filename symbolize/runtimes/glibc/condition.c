#include "symbolize/runtimes/glibc/condition.h"

// Each is the offset of the word. The later two have a second word after it.
enum layout {
	LAYOUT_UNKNOWN,
	LAYOUT_TO_2_24 = 4,
	LAYOUT_FROM_2_25 = 40,
	LAYOUT_FROM_2_41 = 32, // and in patched releases
};

// A lock, the word, counts of the waiters that have come, been signalled and woken, their mutex,
// and how many there are now, times 2.
static bool fits_oldest(const struct futex *futex)
{
	uint64_t came = futex_pointer(futex, 4), signalled = futex_pointer(futex, 12);
	return futex_word(futex, 0) == (uint32_t)(came + signalled) && futex->address % 8 == 4 &&
	       futex_word(futex, -4) <= 2 && came && came < (uint64_t)1 << 40 &&
	       signalled <= came && futex_pointer(futex, 20) <= signalled &&
	       futex_pointer(futex, 28) >= PAGE_BYTES && is_count(futex_word(futex, 36) / 2);
}

// Two counters come first: of the waiters that have ever come, times 2, and of those served. A
// count of those that wait now, times 8, comes just before the words. The layout of 2.25 also
// counts who sleeps on each word, times 2.
static bool fits_later(const struct futex *futex, enum layout layout)
{
	int second = futex->address % 8 ? 4 : 0, offset = (int)layout + second;
	uint32_t waiters = futex_word(futex, -4 - second) >> 3,
		 sleepers = futex_word(futex, -24) / 2;
	uint64_t came = futex_pointer(futex, -offset), served = futex_pointer(futex, 8 - offset);
	return (layout == LAYOUT_FROM_2_25 ? futex->value == 0 && sleepers && sleepers <= waiters
					   : futex->command == FUTEX_WAIT_BITSET) &&
	       is_count(waiters) && came / 2 >= waiters && came < (uint64_t)1 << 40 &&
	       served <= came;
}

static enum layout layout_by_memory(const struct futex *futex)
{
	return fits_oldest(futex)		     ? LAYOUT_TO_2_24
	       : fits_later(futex, LAYOUT_FROM_2_25) ? LAYOUT_FROM_2_25
	       : fits_later(futex, LAYOUT_FROM_2_41) ? LAYOUT_FROM_2_41
						     : LAYOUT_UNKNOWN;
}

// A busy variable has changed by the time that it is read, and may then fit no layout, or a wrong
// one. So a process keeps the first that it has shown beyond doubt. Until then, the word stands for
// the variable.
const struct wait_kind *glibc_try_condition(struct futex *futex, bool is_named)
{
	static const struct part part = { .size = sizeof(enum layout) };
	enum layout *known = part_of(&futex->thread->process->parts, &part);
	enum layout layout = layout_by_memory(futex);
	bool is_on_lock =
		futex->command == FUTEX_WAIT && futex->value == 2 && futex->address % 8 == 0;
	if (is_named ? is_on_lock : !layout || (*known && layout != *known))
		return NULL;
	// One of 2.25 whose waiter has just been woken fits the latest, but that waiter slept on 0.
	if (is_named && !*known && (layout != LAYOUT_FROM_2_41 || futex->value))
		*known = layout;
	layout = *known ?: layout;
	int second = layout > LAYOUT_TO_2_24 && futex->address % 8 ? 4 : 0;
	return futex_found(futex, &wait_condition, (int)layout + second);
}
