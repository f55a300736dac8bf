// The writing side.
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <zlib.h>

#include "core/journal_internal.h"

#define FLUSH_BYTES (256 * KIB)
#define MAX_UNWRITTEN_BYTES (16 * MIB)
// Damage costs every frame that it touches. At this size the headers are 2 % of the file.
#define FRAME_BYTES KIB
// Between a frame and its copy, so that no two neighbouring disk blocks hold both.
#define COPY_DISTANCE (8 * KIB)
// At most, of a record of the time.
#define CLOCK_BYTES 22

void journal_init(struct journal *journal, int fd)
{
	*journal = (struct journal){ .fd = fd,
				     .version = JOURNAL_VERSION,
				     .id = (uint32_t)(now_ns() ^ getpid()) };
	if (fd >= 0)
		text_printf(&journal->pending, MAGIC_PREFIX "%d\n", JOURNAL_VERSION);
}

void journal_fini(struct journal *journal)
{
	text_fini(&journal->pending);
	text_fini(&journal->records);
	text_fini(&journal->definitions);
	vec_each(copy, &journal->copies)
		text_fini(&copy->records);
	vec_fini(&journal->copies);
	vec_fini(&journal->standing);
	map_fini(&journal->standing_by_thread);
	strings_fini(&journal->syscalls);
}

void journal_start_over(struct journal *journal, int fd)
{
	const atomic_bool *is_followed = journal->is_followed;
	journal_fini(journal);
	journal_init(journal, fd);
	journal->is_followed = is_followed;
}

static uint64_t length_of(const struct journal *journal)
{
	return journal->written + journal->pending.len + journal->records.len;
}

uint32_t frame_checksum(const uint8_t *frame, size_t records_size)
{
	size_t skipped = offsetof(struct frame_header, size);
	return (uint32_t)crc32(0, frame + skipped,
			       (uInt)(sizeof(struct frame_header) - skipped + records_size));
}

static void add_frame(struct journal *journal, const struct text *records, uint32_t copy_of)
{
	struct frame_header header = { .mark = FRAME_MARK,
				       .size = (uint32_t)records->len,
				       .journal = journal->id,
				       .number = ++journal->frame_count,
				       .copy_of = copy_of };
	uint8_t *frame = (uint8_t *)text_room(&journal->pending, sizeof(header) + records->len);
	memcpy(frame, &header, sizeof(header));
	memcpy(frame + sizeof(header), records->at, records->len);
	header.checksum = frame_checksum(frame, records->len);
	memcpy(frame, &header, sizeof(header));
	text_commit(&journal->pending, sizeof(header) + records->len);
}

static void close_frame(struct journal *journal)
{
	if (!journal->records.len)
		return;
	add_frame(journal, &journal->records, 0);
	text_truncate(&journal->records, 0);
	if (journal->definitions.len) {
		vec_push(&journal->copies, { length_of(journal) + COPY_DISTANCE,
					     journal->frame_count, journal->definitions });
		journal->definitions = (struct text){ 0 };
	}
	for (struct journal_copy *first = journal->copies.at;
	     journal->copies.len && first->due_at <= length_of(journal);) {
		add_frame(journal, &first->records, first->frame);
		text_fini(&first->records);
		memmove(first, first + 1, --journal->copies.len * sizeof(*first));
	}
}

// Whether it matters beyond its own moment.
static bool is_definition(int type)
{
	return type == RECORD_SITE || type == RECORD_NAME || type == TABLE_META ||
	       type == TABLE_DIAGNOSTICS || (type < TABLE_COUNT && table_schemas[type].keyed);
}

static void add_to_frame(struct journal *journal, int type, const void *row)
{
	struct text *records = &journal->records;
	size_t start = records->len;
	record_encode(records, type, row);
	if (is_definition(type))
		text_bytes(&journal->definitions, records->at + start, records->len - start);
	if (records->len >= FRAME_BYTES)
		close_frame(journal);
}

static void note_sighting(struct journal *journal, const struct sighting_record *seen)
{
	struct map *places = &journal->standing_by_thread;
	uint64_t place = map_get(places, (uint64_t)seen->thread, 0);
	if (place) {
		struct sighting_record *freed = vec_item(&journal->standing, place - 1);
		*freed = journal->standing.at[--journal->standing.len];
		map_put(places, (uint64_t)freed->thread, 0, place);
		map_remove(places, (uint64_t)seen->thread, 0);
	}
	if (seen->state == STATE_UNKNOWN)
		return;
	struct sighting_record still = *seen;
	still.cpu_ns = 0;
	still.syscall = strings_intern(&journal->syscalls, seen->syscall);
	vec_push(&journal->standing, still);
	map_put(places, (uint64_t)seen->thread, 0, journal->standing.len);
}

// However many threads are idle, this is at most a ninth of the file.
static void repeat_sightings(struct journal *journal)
{
	uint64_t start = length_of(journal);
	if (start < journal->repeat_at)
		return;
	vec_each(still, &journal->standing)
		add_to_frame(journal, RECORD_STILL, still);
	journal->repeat_at = length_of(journal) + 8 * (length_of(journal) - start);
}

void journal_add(struct journal *journal, int type, const void *row)
{
	if (journal->fd < 0) {
		record_encode(&journal->records, type, row);
		return;
	}
	if (journal->overflowed)
		return;
	add_to_frame(journal, type, row);
	if (type == RECORD_SIGHTING)
		note_sighting(journal, row);
	else if (type == RECORD_CLOCK)
		repeat_sightings(journal);
	if (journal->pending.len >= FLUSH_BYTES && !journal->write_errno)
		journal_flush(journal);
}

void journal_add_meta(struct journal *journal, const char *key, const char *fmt, ...)
{
	va_list args;
	va_start(args, fmt);
	char *value;
	int length = vasprintf(&value, fmt, args);
	va_end(args);
	if (length < 0)
		return;
	journal_add(journal, TABLE_META, &(struct meta_row){ key, .value = value });
	free(value);
}

void journal_flush(struct journal *journal)
{
	struct text *pending = &journal->pending;
	if (journal->fd < 0)
		return;
	close_frame(journal);
	while (pending->len) {
		ssize_t wrote =
			pwrite(journal->fd, pending->at, pending->len, (off_t)journal->written);
		journal->write_errno = wrote < 0 ? errno : 0;
		if (wrote <= 0) {
			journal->overflowed |= pending->len > MAX_UNWRITTEN_BYTES;
			return;
		}
		journal->written += (uint64_t)wrote;
		memmove(pending->at, pending->at + wrote, pending->len - (size_t)wrote);
		text_truncate(pending, pending->len - (size_t)wrote);
	}
}

void journal_tell_time(struct journal *journal, struct clock_record now)
{
	struct byte_range *last = &journal->clock_frame;
	uint64_t start = length_of(journal);
	bool is_alone = journal->fd >= 0 && start == journal->written && !journal->overflowed &&
			(start + CLOCK_BYTES < journal->repeat_at || !journal->standing.len);
	journal_add(journal, RECORD_CLOCK, &now);
	uint64_t size = sizeof(struct frame_header) + journal->records.len;
	if (is_alone && !(journal->is_followed && *journal->is_followed) && last->end == start &&
	    last->end - last->start == size) {
		journal->written = start = last->start;
		journal->frame_count--;
	}
	journal_flush(journal);
	if (is_alone && journal->written == start + size)
		*last = (struct byte_range){ start, journal->written };
}

struct journal *journal_so_far(struct journal *journal)
{
	journal_flush(journal);
	struct journal *copy = must_malloc(sizeof(*copy));
	*copy = (struct journal){ .fd = journal->fd,
				  .written = journal->written,
				  .version = journal->version };
	text_bytes(&copy->pending, text_string(&journal->pending), journal->pending.len);
	return copy;
}

void journal_free(struct journal *journal)
{
	if (journal)
		journal_fini(journal);
	free(journal);
}
