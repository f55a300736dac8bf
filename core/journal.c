#include "core/journal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

#include "core/cursor.h"
#include "core/io.h"

#define FLUSH_BYTES (256 * KIB)
#define MAX_UNWRITTEN_BYTES (16 * MIB)
#define MAX_RECORD_BYTES (4 * MIB)

static const char magic[] = "psamp journal 1\n";
#define MAGIC_SIZE (sizeof(magic) - 1)

static const struct column site_columns[] = {
	COLUMN(site_record, site, INTEGER),
	COLUMN(site_record, module, INTEGER),
	COLUMN(site_record, address, ADDRESS),
};

static const struct column name_columns[] = {
	COLUMN(name_record, site, INTEGER),
	COLUMN(name_record, depth, INTEGER),
	COLUMN(name_record, kind, WORD, .words = frame_kind_words),
	COLUMN(name_record, function, TEXT),
	COLUMN(name_record, file, TEXT),
	COLUMN(name_record, line, INTEGER),
};

static const struct column sighting_columns[] = {
	COLUMN(sighting_record, thread, INTEGER),
	COLUMN(sighting_record, time_ns, INTEGER),
	COLUMN(sighting_record, tick, INTEGER),
	COLUMN(sighting_record, cpu_ns, INTEGER),
	COLUMN(sighting_record, state, WORD, .words = state_words),
	COLUMN(sighting_record, syscall, TEXT),
	COLUMN(sighting_record, stack, INTEGER),
	COLUMN(sighting_record, unwind, WORD, .words = unwind_words),
};

static const struct column clock_columns[] = {
	COLUMN(clock_record, time_ns, INTEGER),
	COLUMN(clock_record, tick, INTEGER),
};

static const struct schema *schema_of(uint64_t type)
{
	static const struct schema site = SCHEMA("site", site_record, site_columns);
	static const struct schema name = SCHEMA("name", name_record, name_columns);
	static const struct schema sighting = SCHEMA("sighting", sighting_record, sighting_columns);
	static const struct schema clock = SCHEMA("clock", clock_record, clock_columns);
	switch (type) {
	case RECORD_SITE:
		return &site;
	case RECORD_NAME:
		return &name;
	case RECORD_SIGHTING:
		return &sighting;
	case RECORD_WAIT:
		return &table_schemas[TABLE_WAITS];
	case RECORD_CLOCK:
	case RECORD_END:
		return &clock;
	default:
		return type < TABLE_COUNT ? &table_schemas[type] : NULL;
	}
}

void journal_init(struct journal *journal, int fd)
{
	*journal = (struct journal){ .fd = fd };
	text_add(&journal->pending, magic);
}

bool journal_init_existing(struct journal *journal, int fd, const char *name, struct error *err)
{
	char start[MAGIC_SIZE];
	struct stat st;
	if (fstat(fd, &st) < 0)
		return fail(err, errno, "cannot read %s", name);
	if (read_at(fd, start, MAGIC_SIZE, 0) != MAGIC_SIZE ||
	    memcmp(start, magic, MAGIC_SIZE) != 0)
		return fail(
			err, 0,
			"%s is not a journal that this psamp reads; give the file whose name ends in .partial",
			name);
	*journal = (struct journal){ .fd = fd, .written = (uint64_t)st.st_size };
	return true;
}

void journal_fini(struct journal *journal)
{
	text_fini(&journal->pending);
}

static size_t encode_number(uint8_t *out, uint64_t value)
{
	size_t size = 0;
	for (; value >= 0x80; value >>= 7)
		out[size++] = (uint8_t)(value | 0x80);
	out[size++] = (uint8_t)value;
	return size;
}

// Returns the cell's size, and writes it unless `out` is NULL.
static size_t encode_cell(uint8_t *out, const void *row, const struct column *column)
{
	if (column->type != COLUMN_TEXT) {
		uint8_t unused[10];
		return encode_number(out ? out : unused, (uint64_t)*cell_integer(row, column));
	}
	const char *string = *cell_text(row, column) ? *cell_text(row, column) : "";
	size_t length = strnlen(string, MAX_RECORD_BYTES / 8);
	if (out) {
		memcpy(out, string, length);
		out[length] = 0;
	}
	return length + 1;
}

void journal_add(struct journal *journal, int type, const void *row)
{
	if (journal->overflowed)
		return;
	const struct schema *schema = schema_of((uint64_t)type);
	size_t size = 0;
	for (size_t i = 0; i < schema->column_count; i++)
		size += encode_cell(NULL, row, &schema->columns[i]);
	uint8_t *out = (uint8_t *)text_room(&journal->pending, size + 20);
	size_t used = encode_number(out, (uint64_t)type);
	used += encode_number(out + used, size);
	for (size_t i = 0; i < schema->column_count; i++)
		used += encode_cell(out + used, row, &schema->columns[i]);
	text_commit(&journal->pending, used);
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
	journal_add(journal, TABLE_META, &(struct meta_row){ key, value });
	free(value);
}

void journal_flush(struct journal *journal)
{
	struct text *pending = &journal->pending;
	while (journal->fd >= 0 && pending->len) {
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

static bool decode_row(struct cursor *in, const struct schema *schema, void *row)
{
	row_clear(schema, row);
	for (size_t i = 0; i < schema->column_count && cursor_left(in); i++) {
		const struct column *column = &schema->columns[i];
		if (column->type == COLUMN_TEXT) {
			const char *string = cursor_string(in);
			*cell_text(row, column) = string && *string ? string : NULL;
			continue;
		}
		uint64_t value = cursor_uleb(in);
		*cell_integer(row, column) = (int64_t)value;
		for (uint64_t word = 0; column->type == COLUMN_WORD && word <= value; word++)
			if (!column->words[word])
				return false;
	}
	return !in->failed;
}

// Appends the journal's next bytes, from the file and then from memory. False at the end.
static bool read_more(const struct journal *journal, uint64_t *offset, struct text *buffer)
{
	size_t size = 64 * KIB;
	char *room = text_room(buffer, size);
	if (*offset < journal->written) {
		size = read_at(journal->fd, room, MIN(size, journal->written - *offset), *offset);
	} else {
		size_t done = *offset - journal->written;
		size = MIN(size, journal->pending.len - done);
		memcpy(room, text_string(&journal->pending) + done, size);
	}
	text_commit(buffer, size);
	*offset += size;
	return size > 0;
}

bool journal_read(const struct journal *journal, bool (*visit)(int type, void *row, void *context),
		  void *context)
{
	scoped_text buffer = { 0 };
	for (uint64_t offset = MAGIC_SIZE; read_more(journal, &offset, &buffer);) {
		struct cursor in = cursor_over(buffer.at, buffer.len);
		size_t used = 0;
		for (;; used = in.offset) {
			uint64_t type = cursor_uleb(&in), size = cursor_uleb(&in);
			struct cursor cells = cursor_over(cursor_take(&in, size), size);
			if (in.failed)
				break;
			const struct schema *schema = schema_of(type);
			union any_row row;
			if (schema && !(size && decode_row(&cells, schema, &row) &&
					visit((int)type, &row, context)))
				return false;
		}
		if (buffer.len - used > MAX_RECORD_BYTES)
			return false;
		memmove(buffer.at, buffer.at + used, buffer.len - used);
		text_truncate(&buffer, buffer.len - used);
	}
	return buffer.len == 0;
}
