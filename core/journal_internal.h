// What the files that write and read a journal share. docs/recording.md describes the bytes.
#pragma once

#include "core/cursor.h"
#include "core/journal.h"

#define JOURNAL_VERSION 2
#define MAGIC_PREFIX "psamp journal "
#define MAGIC_SIZE JOURNAL_EMPTY_SIZE
#define FRAME_MARK 0xf94a50f5U
#define MAX_RECORD_BYTES (4 * MIB)

struct frame_header {
	uint32_t mark;
	uint32_t checksum; // of all that follows it in the frame
	uint32_t size;	   // of the records
	uint32_t journal;  // the same in all its frames, so that another journal's are not taken
	uint32_t number;   // from 1
	uint32_t copy_of;  // the frame whose definitions this one repeats, or 0
};

uint32_t frame_checksum(const uint8_t *frame, size_t records_size);

// NULL for a type that this psamp does not know.
const struct schema *record_schema(uint64_t type);
void record_encode(struct text *to, int type, const void *row);
// Reads a record's cells. Returns how many it knows, or 0 if they are malformed.
size_t record_decode(struct cursor *in, const struct schema *schema, void *row);

// A view of any part of a journal, written or pending. Start it with only `journal` set.
struct journal_window {
	const struct journal *journal;
	uint64_t start;
	struct text bytes;
};

void journal_window_fini(struct journal_window *window);
uint64_t journal_window_end(const struct journal_window *window);
// That many bytes, or as many as there are. They hold until the next call. What the disk cannot
// read is zeros.
struct cursor journal_window_at(struct journal_window *window, uint64_t offset, size_t size);

// Version 1, which has records and no frames.
bool unframed_is_recognised(struct journal_window *window);
void unframed_read(struct journal_window *window, bool has_magic,
		   const struct journal_visitor *visitor);
