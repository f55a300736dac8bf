#include "sampler/corefile/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <lz4frame.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include "core/io.h"

#define PIECE_BYTES (128 * KIB)
#define BLOCK_BYTES (4 * KIB)

struct unpacker {
	uint8_t *in, *out;
	size_t in_size, out_size; // what there is; after a step, what it used and made
	ZSTD_DCtx *zstd;
	LZ4F_dctx *lz4;
	lzma_stream xz;
	z_stream gzip;
};

static void unpacker_fini(struct unpacker *state)
{
	ZSTD_freeDCtx(state->zstd);
	LZ4F_freeDecompressionContext(state->lz4);
	lzma_end(&state->xz);
	inflateEnd(&state->gzip);
}

static bool step_zstd(struct unpacker *state)
{
	ZSTD_inBuffer in = { state->in, state->in_size, 0 };
	ZSTD_outBuffer out = { state->out, state->out_size, 0 };
	state->zstd = state->zstd ?: ZSTD_createDCtx();
	bool good = state->zstd && !ZSTD_isError(ZSTD_decompressStream(state->zstd, &out, &in));
	state->in_size = in.pos;
	state->out_size = out.pos;
	return good;
}

static bool step_lz4(struct unpacker *state)
{
	return (state->lz4 || !LZ4F_createDecompressionContext(&state->lz4, LZ4F_VERSION)) &&
	       !LZ4F_isError(LZ4F_decompress(state->lz4, state->out, &state->out_size, state->in,
					     &state->in_size, NULL));
}

static bool step_xz(struct unpacker *state)
{
	lzma_stream *xz = &state->xz;
	if (!xz->internal && lzma_stream_decoder(xz, 256 * MIB, LZMA_CONCATENATED) != LZMA_OK)
		return false;
	xz->next_in = state->in;
	xz->avail_in = state->in_size;
	xz->next_out = state->out;
	xz->avail_out = state->out_size;
	lzma_ret result = lzma_code(xz, LZMA_RUN);
	state->in_size -= xz->avail_in;
	state->out_size -= xz->avail_out;
	return result == LZMA_OK || result == LZMA_BUF_ERROR;
}

static bool step_gzip(struct unpacker *state)
{
	z_stream *gzip = &state->gzip;
	if (!gzip->state && inflateInit2(gzip, 16 + MAX_WBITS) != Z_OK)
		return false;
	gzip->next_in = state->in;
	gzip->avail_in = (uInt)state->in_size;
	gzip->next_out = state->out;
	gzip->avail_out = (uInt)state->out_size;
	int result = inflate(gzip, Z_NO_FLUSH);
	state->in_size -= gzip->avail_in;
	state->out_size -= gzip->avail_out;
	return result == Z_OK || result == Z_BUF_ERROR ||
	       (result == Z_STREAM_END && inflateReset(gzip) == Z_OK);
}

static bool step_plain(struct unpacker *state)
{
	state->in_size = state->out_size = MIN(state->in_size, state->out_size);
	memcpy(state->out, state->in, state->in_size);
	return true;
}

static const struct codec {
	const char *magic;
	bool (*step)(struct unpacker *);
} codecs[] = {
	{ "\x28\xb5\x2f\xfd", step_zstd },
	{ "\x50\x2a\x4d\x18", step_zstd }, // as pzstd starts
	{ "\x04\x22\x4d\x18", step_lz4 },
	{ "\xfd"
	  "7zXZ",
	  step_xz },
	{ "\x1f\x8b", step_gzip },
	{ "", step_plain },
};

static bool write_sparsely(int fd, const uint8_t *bytes, size_t size, uint64_t offset)
{
	static const uint8_t zeros[BLOCK_BYTES];
	size_t start = 0;
	for (size_t at = 0, length; at < size; at += length) {
		length = MIN(size - at, BLOCK_BYTES - (offset + at) % BLOCK_BYTES);
		if (memcmp(bytes + at, zeros, length) != 0)
			continue;
		if (!write_at(fd, bytes + start, at - start, offset + start))
			return false;
		start = at + length;
	}
	return write_at(fd, bytes + start, size - start, offset + start);
}

// Replaces *piece.
static bool read_piece(int fd, const char *name, struct text *piece, struct error *err)
{
	text_truncate(piece, 0);
	return read_rest(fd, piece, PIECE_BYTES) || fail(err, errno, "cannot read %s", name);
}

static bool lacks_room(const char *name, struct error *err)
{
	error_set(err, errno, "cannot unpack %s", name);
	error_advise(err, "set TMPDIR to a folder with room for it");
	return false;
}

static bool unpack(int fd, const char *name, const struct codec *codec, struct text *piece, int to,
		   struct error *err)
{
	scoped_free uint8_t *out = must_malloc(PIECE_BYTES);
	scoped(unpacker_fini) struct unpacker state = { .out = out };
	uint64_t size = 0;
	for (size_t used = 0; piece->len; used += state.in_size) {
		state.in = (uint8_t *)piece->at + used;
		state.in_size = piece->len - used;
		state.out_size = PIECE_BYTES;
		if (!codec->step(&state))
			return fail(
				err, 0,
				"%s is damaged, or was packed with a window of over 128 MiB; copy it again, or unpack it first",
				name);
		if (!write_sparsely(to, out, state.out_size, size))
			return lacks_room(name, err);
		size += state.out_size;
		if (state.in_size || state.out_size)
			continue;
		used = 0;
		if (!read_piece(fd, name, piece, err))
			return false;
	}
	return ftruncate(to, (off_t)size) == 0 || lacks_room(name, err);
}

int core_unpack(int fd, const char *name, struct error *err)
{
	scoped_text piece = { 0 };
	if (!read_piece(fd, name, &piece, err))
		return -1;
	const struct codec *codec = codecs;
	while (!starts_with(text_string(&piece), codec->magic))
		codec++;
	bool is_ready = codec->step == step_plain && lseek(fd, 0, SEEK_SET) == 0;
	scoped_fd to = is_ready ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : open_scratch();
	bool good = to < 0 ? lacks_room(name, err)
			   : is_ready || unpack(fd, name, codec, &piece, to, err);
	return good ? fd_take(&to) : -1;
}
