// A thread's stack as it was when sampled: up to two copied ranges, since a signal handler or a
// very large frame may lie far from the rest. Anything else is read from the live target, and
// noted.
#pragma once

#include "symbolize/elf/memory.h"
#include "symbolize/x86_64/regs.h"

struct stack_range {
	uint64_t base;
	size_t size;
	const uint8_t *bytes;
};

struct stack_copy {
	struct stack_range ranges[2];
	struct memory_reader live;
	uint64_t live_low, live_high; // what was read live; live_high is 0 if nothing was
	struct stack_range cached;    // of `cache`
	uint8_t cache[2 * PAGE_BYTES];
};

void stack_copy_init(struct stack_copy *copy, const struct stack_range ranges[2],
		     struct memory_reader live);
bool stack_copy_read_live(struct stack_copy *copy, uint64_t address, uint64_t *word);

static inline bool stack_range_read(const struct stack_range *range, uint64_t address,
				    uint64_t *word)
{
	uint64_t offset = address - range->base;
	if (range->size < sizeof(*word) || offset > range->size - sizeof(*word))
		return false;
	memcpy(word, range->bytes + offset, sizeof(*word));
	return true;
}

static inline bool stack_copy_read(struct stack_copy *copy, uint64_t address, uint64_t *word)
{
	return stack_range_read(&copy->ranges[0], address, word) ||
	       stack_range_read(&copy->ranges[1], address, word) ||
	       stack_copy_read_live(copy, address, word);
}
