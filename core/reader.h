// Reads a text file as people save them, and gives UTF-8: a byte-order mark is dropped, and UTF-16
// is converted.
#pragma once

#include <iconv.h>

#include "core/text.h"

// Gives up to `size` bytes: 0 at the end, negative on an error.
struct byte_source {
	int64_t (*read)(void *context, void *buffer, size_t size);
	void *context;
};

// Borrows the descriptor and the variable that holds it.
struct byte_source bytes_of_file(int *fd);

// Start it with only `source` set.
struct reader {
	struct byte_source source;
	bool has_begun;
	iconv_t converter; // NULL for UTF-8
	struct text raw, decoded;
	size_t next; // in `decoded`
	bool failed;
};

enum {
	READER_END = -1
};

// Decodes more, until `size` bytes lie ahead or the file ends. Returns how many do.
size_t reader_fill(struct reader *reader, size_t size);
void reader_fini(struct reader *reader);

static inline int reader_peek(struct reader *reader)
{
	if (reader->next == reader->decoded.len && !reader_fill(reader, 1))
		return READER_END;
	return (unsigned char)reader->decoded.at[reader->next];
}
