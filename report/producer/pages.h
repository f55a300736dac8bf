// The memory that a producer shares with Perfetto's service, as its shared_memory_abi.h lays it
// out. psamp makes each page one chunk, and fills it at once. It reads nothing there but a page's
// state.
#pragma once

#include "core/error.h"
#include "core/text.h"

// All zeros is none.
struct pages {
	uint8_t *memory;
	size_t page_bytes, count, next;
};

// Borrows fd, which may be -1.
bool pages_map(struct pages *pages, int fd, uint64_t page_kib, struct error *err);
void pages_unmap(struct pages *pages);

// One sequence of packets. Start it with only `id` set.
struct page_writer {
	uint16_t id;
	uint32_t next_chunk;
	size_t taken;	    // of the packets' bytes
	size_t packet_left; // of one that did not fit into its chunk
};

// Moves packets, which are framed as in a trace file, into a free page, and returns its number; -1
// if none is free. Once all are taken it empties `packets`.
int pages_fill(struct pages *pages, struct page_writer *writer, struct text *packets);
