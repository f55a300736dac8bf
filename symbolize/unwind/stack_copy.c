#include "symbolize/unwind/stack_copy.h"

void stack_copy_init(struct stack_copy *copy, const struct stack_range ranges[2],
		     struct memory_reader live)
{
	memcpy(copy->ranges, ranges, sizeof(copy->ranges));
	copy->live = live;
	copy->live_low = UINT64_MAX;
	copy->live_high = 0;
	copy->cached = (struct stack_range){ .bytes = copy->cache };
}

bool stack_copy_read_live(struct stack_copy *copy, uint64_t address, uint64_t *word)
{
	if (!stack_range_read(&copy->cached, address, word)) {
		copy->cached.base = address - address % PAGE_BYTES;
		copy->cached.size = memory_read_some(&copy->live, copy->cached.base, copy->cache,
						     sizeof(copy->cache));
		if (!stack_range_read(&copy->cached, address, word))
			return false;
	}
	copy->live_low = MIN(copy->live_low, address);
	copy->live_high = MAX(copy->live_high, address + sizeof(*word));
	return true;
}
