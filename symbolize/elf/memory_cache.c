#include "symbolize/elf/memory_cache.h"

#include "symbolize/x86_64/regs.h"

void memory_cache_forget(struct memory_cache *cache)
{
	if (cache->addresses)
		memset(cache->addresses, 0, cache->line_count * sizeof(*cache->addresses));
}

void memory_cache_fini(struct memory_cache *cache)
{
	free(cache->addresses);
	free(cache->lines);
	*cache = (struct memory_cache){ .memory = cache->memory };
}

void memory_cache_resize(struct memory_cache *cache, size_t line_count)
{
	memory_cache_fini(cache);
	cache->line_count = line_count;
	cache->addresses = must_calloc(line_count, sizeof(*cache->addresses));
	cache->lines = must_malloc(line_count * sizeof(*cache->lines));
}

static size_t pair_of(const struct memory_cache *cache, uint64_t start)
{
	return (start * 0x9e3779b97f4a7c15U >> 40) & (cache->line_count - 2);
}

// A line has two places, so that two which are wanted in turn do not push each other out. The
// lowest bit of the first one's address says which was used last.
// If it is not there, it is taken from `bytes`, or with NULL from the target.
static const uint8_t *line_at(struct memory_cache *cache, uint64_t start, const uint8_t *bytes)
{
	size_t pair = pair_of(cache, start);
	uint64_t *addresses = &cache->addresses[pair], last = addresses[0] & 1;
	addresses[0] -= last;
	size_t way = addresses[0] == start ? 0 : addresses[1] == start ? 1 : !last;
	if (addresses[way] != start && bytes) {
		memcpy(cache->lines[pair + way], bytes, CACHED_LINE_BYTES);
		addresses[way] = start;
	}
	if (addresses[way] != start)
		addresses[way] = memory_read(cache->memory, start, cache->lines[pair + way],
					     CACHED_LINE_BYTES)
					 ? start
					 : 0;
	bool is_there = addresses[way];
	addresses[0] += way;
	return is_there ? cache->lines[pair + way] : NULL;
}

void memory_cache_fetch_below(struct memory_cache *cache, uint64_t address)
{
	if (!cache->addresses)
		memory_cache_resize(cache, FEW_LINES);
	uint64_t page = address - address % PAGE_BYTES,
		 last = address - address % CACHED_LINE_BYTES;
	const uint64_t *addresses = &cache->addresses[pair_of(cache, last)];
	uint8_t bytes[PAGE_BYTES];
	if (!page || last == page || addresses[0] - addresses[0] % 2 == last ||
	    addresses[1] == last ||
	    !memory_read(cache->memory, page, bytes, last - page + CACHED_LINE_BYTES))
		return;
	for (uint64_t start = page; start <= last; start += CACHED_LINE_BYTES)
		line_at(cache, start, bytes + (start - page));
}

bool cached_read(struct memory_cache *cache, uint64_t address, void *buffer, size_t size)
{
	if (size > CACHED_LINE_BYTES)
		return memory_read(cache->memory, address, buffer, size);
	if (!cache->addresses)
		memory_cache_resize(cache, FEW_LINES);
	for (size_t done = 0; done < size;) {
		size_t offset = (address + done) % CACHED_LINE_BYTES,
		       piece = MIN(size - done, CACHED_LINE_BYTES - offset);
		uint64_t start = address + done - offset;
		const uint8_t *line = start ? line_at(cache, start, NULL) : NULL;
		if (!line)
			return false;
		memcpy((char *)buffer + done, line + offset, piece);
		done += piece;
	}
	return true;
}

static size_t read_through(void *context, uint64_t address, void *buffer, size_t size)
{
	struct memory_cache *cache = context;
	return cached_read(cache, address, buffer, size)
		       ? size
		       : memory_read_some(cache->memory, address, buffer, size);
}

struct memory_reader memory_cache_reader(struct memory_cache *cache)
{
	return (struct memory_reader){ read_through, cache };
}

uint64_t cached_number(struct memory_cache *cache, uint64_t base, int64_t offset, size_t size)
{
	uint64_t value = 0;
	return base && cached_read(cache, base + (uint64_t)offset, &value, size) ? value : 0;
}
