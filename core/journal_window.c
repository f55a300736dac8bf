#include "core/io.h"
#include "core/journal_internal.h"

#define READ_BYTES (64 * KIB)
#define SECTOR_BYTES 512

void journal_window_fini(struct journal_window *window)
{
	text_fini(&window->bytes);
}

uint64_t journal_window_end(const struct journal_window *window)
{
	return window->journal->written + window->journal->pending.len;
}

static void fill(struct journal_window *window, uint64_t offset, size_t size)
{
	const struct journal *journal = window->journal;
	text_truncate(&window->bytes, 0);
	char *room = memset(text_room(&window->bytes, size), 0, size);
	size_t on_disk = offset < journal->written ? MIN(size, journal->written - offset) : 0;
	for (size_t done = 0; done < on_disk; done += SECTOR_BYTES - (offset + done) % SECTOR_BYTES)
		done += read_at(journal->fd, room + done, on_disk - done, offset + done);
	if (size > on_disk)
		memcpy(room + on_disk, journal->pending.at + (offset + on_disk - journal->written),
		       size - on_disk);
	text_commit(&window->bytes, size);
	window->start = offset;
}

struct cursor journal_window_at(struct journal_window *window, uint64_t offset, size_t size)
{
	uint64_t end = journal_window_end(window);
	if (offset >= end)
		return cursor_over("", 0);
	size = MIN(size, end - offset);
	if (offset < window->start || offset + size > window->start + window->bytes.len)
		fill(window, offset, MIN(size + READ_BYTES, end - offset));
	return cursor_over(window->bytes.at + (offset - window->start), size);
}
