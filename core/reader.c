#include "core/reader.h"

#include "core/base.h"

#define PIECE_BYTES (16 * KIB)

static int64_t read_file(void *fd, void *buffer, size_t size)
{
	return read(*(int *)fd, buffer, size);
}

struct byte_source bytes_of_file(int *fd)
{
	return (struct byte_source){ read_file, fd };
}

static void drop_front(struct text *text, size_t size)
{
	if (size)
		memmove(text->at, text->at + size, text->len - size);
	text_truncate(text, text->len - size);
}

// With no mark, UTF-16 shows in the zero half of its first character.
static void detect_encoding(struct reader *reader)
{
	const char *raw = text_string(&reader->raw);
	bool has_pair = reader->raw.len >= 2;
	if (starts_with(raw, "\xff\xfe") || (has_pair && raw[0] && !raw[1]))
		reader->encoding = ENCODING_UTF16_LITTLE;
	else if (starts_with(raw, "\xfe\xff") || (has_pair && !raw[0] && raw[1]))
		reader->encoding = ENCODING_UTF16_BIG;
	else
		reader->encoding = ENCODING_UTF8;
	if (starts_with(raw, "\xef\xbb\xbf"))
		drop_front(&reader->raw, 3);
	else if (starts_with(raw, "\xff\xfe") || starts_with(raw, "\xfe\xff"))
		drop_front(&reader->raw, 2);
}

static uint32_t unit_at(const struct reader *reader, size_t offset)
{
	const uint8_t *bytes = (const uint8_t *)reader->raw.at + offset;
	bool big = reader->encoding == ENCODING_UTF16_BIG;
	return (uint32_t)(bytes[big] | bytes[!big] << 8);
}

// Returns how many raw bytes it used.
static size_t decode_utf16(struct reader *reader)
{
	size_t used = 0;
	for (; used + 2 <= reader->raw.len; used += 2) {
		uint32_t c = unit_at(reader, used);
		bool is_high = (c & 0xfc00) == 0xd800;
		if (is_high && used + 4 > reader->raw.len)
			break;
		if (is_high && (unit_at(reader, used + 2) & 0xfc00) == 0xdc00) {
			used += 2;
			c = 0x10000 + ((c & 0x3ff) << 10 | (unit_at(reader, used) & 0x3ff));
		}
		text_codepoint(&reader->decoded, c >= 0xd800 && c <= 0xdfff ? 0xfffd : c);
	}
	return used;
}

size_t reader_fill(struct reader *reader, size_t size)
{
	drop_front(&reader->decoded, reader->next);
	reader->next = 0;
	for (int64_t got = 1; got > 0 && reader->decoded.len < size;) {
		got = reader->source.read(reader->source.context,
					  text_room(&reader->raw, PIECE_BYTES), PIECE_BYTES);
		text_commit(&reader->raw, (size_t)MAX(got, 0));
		if (reader->encoding == ENCODING_UNSEEN && got > 0 && reader->raw.len < 3)
			continue;
		if (reader->encoding == ENCODING_UNSEEN)
			detect_encoding(reader);
		if (reader->encoding == ENCODING_UTF8)
			text_bytes(&reader->decoded, reader->raw.at, reader->raw.len);
		drop_front(&reader->raw, reader->encoding == ENCODING_UTF8 ? reader->raw.len
									   : decode_utf16(reader));
		reader->failed |= got < 0 || (got == 0 && reader->raw.len);
	}
	return reader->decoded.len;
}

void reader_fini(struct reader *reader)
{
	text_fini(&reader->raw);
	text_fini(&reader->decoded);
}
