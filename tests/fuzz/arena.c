// A rewritten program's journal, which is also what a target can make of a live arena. The input is
// pieces, each with its place in the file.
#include "core/cursor.h"
#include "instrument/arena_journal.h"
#include "instrument/stub/layout.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	static const uint32_t places[] = {
		offsetof(struct arena, label.start_ticks),
		offsetof(struct arena, counts),
		offsetof(struct arena, slices),
		offsetof(struct arena, owners),
		FIRST_CHUNK,
		FIRST_CHUNK + CHUNK_BYTES + offsetof(struct slot, pages),
		FIRST_CHUNK + 2 * (size_t)CHUNK_BYTES,
		FIRST_CHUNK + 3 * (size_t)CHUNK_BYTES,
	};
	scoped_fd fd = open_bytes(ARENA_MAGIC, sizeof(ARENA_MAGIC));
	// One slot with one page and one cell, for the pieces to fill and to damage.
	write_at(fd, (uint32_t[]){ 4, 0, 4, 4 }, 16, offsetof(struct arena, slice_count));
	write_at(fd, (uint32_t[]){ OWNER_NAMES, OWNER_HAS_SLOT | 7 }, 8, places[3]);
	write_at(fd, &places[6], 4, places[5]);
	write_at(fd, &places[7], 4, places[6]);
	write_at(fd, "", 1, chunk_offset(5));
	for (struct cursor in = cursor_over(bytes, size); cursor_left(&in);) {
		uint64_t place = places[cursor_unsigned(&in, 1) % ARRAY_SIZE(places)] +
				 cursor_unsigned(&in, 1);
		size_t length = cursor_unsigned(&in, 1) % 64;
		const uint8_t *piece = cursor_take(&in, length);
		if (piece)
			write_at(fd, piece, length, place);
	}
	scoped_profile *profile = arena_journal_read(fd);
	write_every_format(profile);
	return 0;
}
