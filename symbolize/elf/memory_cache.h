// A target's memory, remembered in lines. A read costs a microsecond whatever its size, and
// neighbours are often wanted together.
#pragma once

#include "symbolize/elf/memory.h"

enum {
	CACHED_LINE_BYTES = 1024,
	FEW_LINES = 32,
	MANY_LINES = 4096,
};

// Start it with `memory`, and zeros.
struct memory_cache {
	const struct memory_reader *memory;
	size_t line_count; // a power of 2, or 0 for FEW_LINES
	uint64_t *addresses;
	uint8_t (*lines)[CACHED_LINE_BYTES];
};

void memory_cache_forget(struct memory_cache *cache);
// It forgets, too.
void memory_cache_resize(struct memory_cache *cache, size_t line_count);
void memory_cache_fini(struct memory_cache *cache);

// For a walk downwards: unless the address is there, gets its page up to it in one read.
void memory_cache_fetch_below(struct memory_cache *cache, uint64_t address);

bool cached_read(struct memory_cache *cache, uint64_t address, void *buffer, size_t size);

// A reader that goes through the cache.
struct memory_reader memory_cache_reader(struct memory_cache *cache);

// An unsigned integer of up to 8 bytes. It is 0 if it cannot be read, or `base` is.
uint64_t cached_number(struct memory_cache *cache, uint64_t base, int64_t offset, size_t size);

static inline uint64_t cached_word(struct memory_cache *cache, uint64_t base, int64_t offset)
{
	return cached_number(cache, base, offset, sizeof(uint64_t));
}
