#include "core/reader.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>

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

// glibc loads a module for this, which must be of its own build. The tarball has its own glibc, and
// like any other keeps the modules beside it. Their folder's name may have a colon, and its
// descriptor's has none.
static iconv_t open_converter(const char *encoding)
{
	static char *modules;
	Dl_info libc;
	if (!modules && dladdr((void *)iconv_open, &libc)) {
		scoped_free char *folder = must_strdup(libc.dli_fname);
		modules = must_format("/proc/self/fd/%d/gconv",
				      open(dirname(folder), O_PATH | O_CLOEXEC));
	}
	scoped_free char *users = getenv("GCONV_PATH") ? must_strdup(getenv("GCONV_PATH")) : NULL;
	setenv("GCONV_PATH", modules ?: "", 1);
	iconv_t converter = iconv_open("UTF-8", encoding);
	if (users)
		setenv("GCONV_PATH", users, 1);
	else
		unsetenv("GCONV_PATH");
	return converter;
}

// UTF-16 starts with its mark, or else with a character of which one half is zero.
static const char *utf16_order(const struct text *raw)
{
	if (raw->len < 2)
		return NULL;
	if (starts_with(raw->at, "\xff\xfe") || (raw->at[0] && !raw->at[1]))
		return "UTF-16LE";
	return starts_with(raw->at, "\xfe\xff") || (!raw->at[0] && raw->at[1]) ? "UTF-16BE" : NULL;
}

static void decode(struct reader *reader)
{
	char *in = reader->raw.at;
	size_t left = reader->raw.len, size = 2 * left, room = size;
	if (!reader->converter) {
		text_bytes(&reader->decoded, in, left);
		left = 0;
	} else {
		char *out = text_room(&reader->decoded, size);
		// EINVAL is a character whose rest is still to come.
		reader->failed |= iconv(reader->converter, &in, &left, &out, &room) == (size_t)-1 &&
				  errno != EINVAL;
		text_commit(&reader->decoded, size - room);
	}
	drop_front(&reader->raw, reader->raw.len - left);
}

static void begin(struct reader *reader)
{
	const char *order = utf16_order(&reader->raw);
	reader->has_begun = true;
	reader->converter = order ? open_converter(order) : NULL;
	decode(reader);
	drop_front(&reader->decoded,
		   starts_with(text_string(&reader->decoded), "\xef\xbb\xbf") ? 3 : 0);
}

size_t reader_fill(struct reader *reader, size_t size)
{
	drop_front(&reader->decoded, reader->next);
	reader->next = 0;
	for (int64_t got = 1; got > 0 && !reader->failed && reader->decoded.len < size;) {
		got = reader->source.read(reader->source.context,
					  text_room(&reader->raw, PIECE_BYTES), PIECE_BYTES);
		text_commit(&reader->raw, (size_t)MAX(got, 0));
		if (reader->has_begun)
			decode(reader);
		else if (got <= 0 || reader->raw.len >= 3)
			begin(reader);
		reader->failed |= got < 0 || (got == 0 && reader->raw.len);
	}
	return reader->decoded.len;
}

void reader_fini(struct reader *reader)
{
	if (reader->converter)
		iconv_close(reader->converter);
	text_fini(&reader->raw);
	text_fini(&reader->decoded);
}
