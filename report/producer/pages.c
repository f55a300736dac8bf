#include "report/producer/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/cursor.h"

#define MAX_MEMORY_BYTES (32 * MIB)

enum {
	ONE_CHUNK = 1 << 28, // in a page's state, with one of the next two
	BEING_WRITTEN = 1,
	COMPLETE = 3,
	MAX_FRAGMENTS = 1023,
	FIRST_CONTINUES = 1 << 10, // beside that count
	LAST_CONTINUES = 1 << 11,
	MAX_SIZE_BYTES = 3, // before a fragment
};

struct page {
	_Atomic uint32_t state;
	uint32_t reserved, chunk;
	uint16_t writer, fragments;
	uint8_t bytes[];
};

bool pages_map(struct pages *pages, int fd, uint64_t page_kib, struct error *err)
{
	struct stat st;
	if (pages->memory)
		return fail(err, 0, "it sent shared memory twice");
	if (fd < 0 || fstat(fd, &st) < 0)
		return fail(err, 0, "it sent no shared memory");
	// Else it could end psamp with SIGBUS.
	int seals = fcntl(fd, F_GET_SEALS);
	if (seals < 0 || !(seals & F_SEAL_SHRINK))
		return fail(err, 0, "its shared memory is not sealed against shrinking");
	size_t size = (size_t)st.st_size, page_bytes = page_kib * KIB;
	if (!page_kib || page_kib > 64 || page_kib % 4 || !size || size > MAX_MEMORY_BYTES ||
	    size % page_bytes)
		return fail(err, 0, "its shared memory has an impossible size");
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return fail(err, errno, "its shared memory cannot be mapped");
	*pages = (struct pages){ memory, page_bytes, .count = size / page_bytes };
	return true;
}

void pages_unmap(struct pages *pages)
{
	if (pages->memory)
		munmap(pages->memory, pages->count * pages->page_bytes);
	*pages = (struct pages){ 0 };
}

static struct page *claim(struct pages *pages, int *number)
{
	for (size_t tried = 0; tried < pages->count; tried++) {
		struct page *page =
			(struct page *)(pages->memory + pages->next * pages->page_bytes);
		*number = (int)pages->next;
		pages->next = (pages->next + 1) % pages->count;
		uint32_t is_free = 0;
		if (atomic_compare_exchange_strong(&page->state, &is_free,
						   ONE_CHUNK | BEING_WRITTEN))
			return page;
	}
	return NULL;
}

static uint8_t *put_fragment(uint8_t *out, const uint8_t *bytes, size_t size)
{
	size_t rest = size;
	for (; rest >= 0x80; rest >>= 7)
		*out++ = (uint8_t)(rest | 0x80);
	*out++ = (uint8_t)rest;
	return mempcpy(out, bytes, size);
}

int pages_fill(struct pages *pages, struct page_writer *writer, struct text *packets)
{
	int number;
	struct page *page = claim(pages, &number);
	if (!page)
		return -1;
	struct cursor in = { (const uint8_t *)packets->at, packets->len, .offset = writer->taken };
	uint8_t *out = page->bytes, *end = (uint8_t *)page + pages->page_bytes;
	int count = 0, flags = writer->packet_left ? FIRST_CONTINUES : 0;
	for (; cursor_left(&in) && count < MAX_FRAGMENTS && end - out > MAX_SIZE_BYTES; count++) {
		if (!writer->packet_left) {
			cursor_uleb(&in); // its field in the file
			writer->packet_left = cursor_uleb(&in);
		}
		size_t size = MIN(writer->packet_left, (size_t)(end - out) - MAX_SIZE_BYTES);
		out = put_fragment(out, in.bytes + in.offset, size);
		in.offset += size;
		writer->packet_left -= size;
	}
	page->chunk = writer->next_chunk++;
	page->writer = writer->id;
	page->fragments = (uint16_t)(count | flags | (writer->packet_left ? LAST_CONTINUES : 0));
	page->state = ONE_CHUNK | COMPLETE;
	writer->taken = cursor_left(&in) ? in.offset : 0;
	if (!writer->taken)
		text_fini(packets);
	return number;
}
