// The reading side: finds the frames that are whole, and puts copies in the place of the others.
#include <errno.h>
#include <sys/stat.h>

#include "core/journal_internal.h"

#define MAX_FRAME_BYTES (2 * MAX_RECORD_BYTES)
// For a sign that a file without the first line is a journal.
#define MAX_SEARCHED_BYTES (16 * MIB)

struct frame {
	struct frame_header header;
	struct byte_range where;
};

struct reading {
	struct journal_window window;
	const struct journal_visitor *visitor;
	VEC(struct frame) copies; // all that lie after the first damage
	size_t next_copy;
	bool has_listed_copies;
};

static struct frame_header read_header(struct cursor *in)
{
	struct frame_header header = { 0 };
	const uint8_t *bytes = cursor_take(in, sizeof(header));
	if (bytes)
		memcpy(&header, bytes, sizeof(header));
	return header;
}

// Moves *frame, which starts as zeros, on to the next whole frame of the same journal.
static bool next_frame(struct journal_window *window, struct frame *frame)
{
	const struct frame_header *last = &frame->header;
	uint64_t end = journal_window_end(window);
	for (uint64_t at = frame->where.end; at < end; at++) {
		struct cursor in = journal_window_at(window, at, sizeof(*last));
		struct frame_header header = read_header(&in);
		size_t size = sizeof(header) + header.size;
		if (header.mark != FRAME_MARK || size > MIN(MAX_FRAME_BYTES, end - at) ||
		    header.number <= last->number ||
		    (last->number && header.journal != last->journal) ||
		    header.checksum !=
			    frame_checksum(journal_window_at(window, at, size).bytes, header.size))
			continue;
		*frame = (struct frame){ header, { at, at + size } };
		return true;
	}
	return false;
}

// The version that the first line names, or 0.
static int named_version(struct journal_window *window)
{
	struct cursor in = journal_window_at(window, 0, MAGIC_SIZE);
	const uint8_t *prefix = cursor_take(&in, strlen(MAGIC_PREFIX));
	int digit = (int)cursor_unsigned(&in, 1) - '0';
	bool good = prefix && memcmp(prefix, MAGIC_PREFIX, strlen(MAGIC_PREFIX)) == 0 &&
		    cursor_unsigned(&in, 1) == '\n' && digit >= 1 && digit <= 9;
	return good ? digit : 0;
}

bool journal_init_existing(struct journal *journal, int fd, const char *name, struct error *err)
{
	struct stat st;
	if (fstat(fd, &st) < 0)
		return fail(err, errno, "cannot read %s", name);
	*journal = (struct journal){ .fd = fd, .written = (uint64_t)st.st_size };
	if (!st.st_size)
		return fail(
			err, 0,
			"%s is empty, so psamp ended before it had recorded anything there; remove it",
			name);
	struct journal start = { .fd = fd, .written = MIN(journal->written, MAX_SEARCHED_BYTES) };
	scoped(journal_window_fini) struct journal_window window = { .journal = &start };
	// The first line can be damaged like any other part.
	journal->version = named_version(&window);
	if (!journal->version && next_frame(&window, &(struct frame){ 0 }))
		journal->version = JOURNAL_VERSION;
	else if (!journal->version && unframed_is_recognised(&window))
		journal->version = 1;
	return (journal->version && journal->version <= JOURNAL_VERSION) ||
	       fail(err, 0,
		    "%s is not a journal that this psamp reads; give the file whose name ends in .partial",
		    name);
}

static void visit_records(const struct journal_visitor *visitor, struct cursor in,
			  struct byte_range where)
{
	while (cursor_left(&in)) {
		uint64_t type = cursor_uleb(&in), size = cursor_uleb(&in);
		struct cursor cells = cursor_over(cursor_take(&in, size), size);
		const struct schema *schema = record_schema(type);
		union any_row row;
		if (in.failed || (schema && !record_decode(&cells, schema, &row)))
			visitor->damage(where, visitor->context);
		else if (schema)
			visitor->record((int)type, &row, where, visitor->context);
	}
}

static void visit_frame(struct reading *reading, const struct frame *frame)
{
	visit_records(reading->visitor,
		      journal_window_at(&reading->window,
					frame->where.start + sizeof(frame->header),
					frame->header.size),
		      frame->where);
}

// Visits the copies of the frames that are missing between these two.
static void visit_copies(struct reading *reading, const struct frame *before,
			 const struct frame *after)
{
	for (struct frame frame = *before;
	     !reading->has_listed_copies && next_frame(&reading->window, &frame);)
		if (frame.header.copy_of)
			vec_push(&reading->copies, frame);
	reading->has_listed_copies = true;
	for (; reading->next_copy < reading->copies.len; reading->next_copy++) {
		const struct frame *copy = &reading->copies.at[reading->next_copy];
		if (copy->header.copy_of >= after->header.number)
			return;
		if (copy->header.copy_of > before->header.number)
			visit_frame(reading, copy);
	}
}

// Whether the bytes from here to the end are the start of a frame, as a killed writer leaves it.
static bool is_cut_off(struct journal_window *window, uint64_t at)
{
	struct cursor in = journal_window_at(window, at, sizeof(struct frame_header));
	if (memcmp(in.bytes, &(uint32_t){ FRAME_MARK }, MIN(in.size, sizeof(uint32_t))) != 0)
		return false;
	size_t size = sizeof(struct frame_header) + read_header(&in).size;
	return size > journal_window_end(window) - at && size <= MAX_FRAME_BYTES;
}

static void read_frames(struct reading *reading, bool has_magic)
{
	const struct journal_visitor *visitor = reading->visitor;
	struct frame last = { .where.end = has_magic ? MAGIC_SIZE : 0 };
	for (struct frame frame = last; next_frame(&reading->window, &frame); last = frame) {
		if (frame.where.start != last.where.end ||
		    frame.header.number != last.header.number + 1) {
			visitor->damage((struct byte_range){ last.where.end, frame.where.start },
					visitor->context);
			visit_copies(reading, &last, &frame);
		}
		if (!frame.header.copy_of)
			visit_frame(reading, &frame);
	}
	if (!is_cut_off(&reading->window, last.where.end))
		visitor->damage(
			(struct byte_range){ last.where.end, journal_window_end(&reading->window) },
			visitor->context);
}

static void pass_over(struct byte_range where, void *context)
{
}

static struct journal_visitor completed(const struct journal_visitor *visitor)
{
	return (struct journal_visitor){ visitor->record, visitor->damage ?: pass_over,
					 visitor->context };
}

void journal_read(const struct journal *journal, const struct journal_visitor *given)
{
	const struct journal_visitor whole = completed(given), *visitor = &whole;
	struct reading reading = { .window.journal = journal, .visitor = visitor };
	bool has_magic = named_version(&reading.window);
	if (journal->version == 1)
		unframed_read(&reading.window, has_magic, visitor);
	else
		read_frames(&reading, has_magic);
	uint64_t end = journal_window_end(&reading.window);
	visit_records(visitor, cursor_over(journal->records.at, journal->records.len),
		      (struct byte_range){ end, end + journal->records.len });
	journal_window_fini(&reading.window);
	vec_fini(&reading.copies);
}

bool journal_read_on(struct journal_tail *tail, size_t limit, const struct journal_visitor *given)
{
	const struct journal_visitor whole = completed(given), *visitor = &whole;
	struct stat st;
	struct journal on_disk = { .fd = tail->fd,
				   .written = fstat(tail->fd, &st) < 0 ? 0 : (uint64_t)st.st_size };
	struct reading reading = { .window.journal = &on_disk, .visitor = visitor };
	struct frame frame = { .header = { .journal = tail->id, .number = tail->frame },
			       .where.end = tail->offset };
	uint64_t stop = tail->offset + limit;
	while (frame.where.end < stop && next_frame(&reading.window, &frame)) {
		if (frame.header.number != tail->frame + 1)
			visitor->damage((struct byte_range){ tail->offset, frame.where.start },
					visitor->context);
		if (!frame.header.copy_of)
			visit_frame(&reading, &frame);
		*tail = (struct journal_tail){ tail->fd, frame.where.end, frame.header.journal,
					       frame.header.number };
	}
	journal_window_fini(&reading.window);
	return frame.where.end < stop;
}
