#include "symbolize/inflate.h"

#include <libdeflate.h>
#include <lzma.h>
#include <sys/mman.h>
#include <zstd.h>

#include "core/io.h"

#define MAX_MINI_BYTES (256 * MIB)
#define MAX_IN_MEMORY_BYTES (64 * MIB)
enum {
	COMPRESSION_ZSTD = 2,
	MAX_RATIO = 1032 // the most that deflate can reach, and far more than zstd does on DWARF
};

struct image *inflate_mini_debug_info(const struct image *image)
{
	struct cursor packed = image_section_bytes(image, image_section(image, ".gnu_debugdata"));
	lzma_stream stream = LZMA_STREAM_INIT;
	if (!packed.size || lzma_stream_decoder(&stream, MAX_MINI_BYTES, 0) != LZMA_OK)
		return NULL;
	stream.next_in = packed.bytes;
	stream.avail_in = packed.size;
	scoped_fd fd = open_bytes(NULL, 0);
	lzma_ret status = LZMA_OK;
	while (status == LZMA_OK && stream.total_out < MAX_MINI_BYTES) {
		uint8_t piece[32 * KIB];
		stream.next_out = piece;
		stream.avail_out = sizeof(piece);
		status = lzma_code(&stream, LZMA_FINISH);
		if (!write_all(fd, piece, sizeof(piece) - stream.avail_out))
			status = LZMA_MEM_ERROR;
	}
	lzma_end(&stream);
	struct error ignored;
	return status == LZMA_STREAM_END ? image_open(fd_take(&fd), 0, &ignored) : NULL;
}

// All zeros for a section that is not compressed.
static Elf64_Chdr compression_of(const struct image *image, const Elf64_Shdr *section)
{
	Elf64_Chdr header = { 0 };
	struct cursor bytes = image_section_bytes(image, section);
	if (section->sh_flags & SHF_COMPRESSED && bytes.size > sizeof(header))
		memcpy(&header, bytes.bytes, sizeof(header));
	return header;
}

// Variables and macros are never looked up. Without its link, libdw does not search for a dwz file.
static bool is_needed(const char *name)
{
	return name && (starts_with(name, ".debug_") || starts_with(name, ".zdebug_")) &&
	       !starts_with(name, ".debug_loc") && !starts_with(name, ".debug_mac");
}

bool image_has_compressed_sections(const struct image *image)
{
	for (size_t i = 0; i < image->section_count; i++)
		if (compression_of(image, &image->sections[i]).ch_type &&
		    is_needed(image_section_name(image, &image->sections[i])))
			return true;
	return false;
}

static bool write_deflated(int fd, struct cursor packed, uint64_t size)
{
	scoped_free void *plain = malloc(size + 1);
	struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
	bool good = plain && inflater &&
		    libdeflate_zlib_decompress(inflater, packed.bytes + sizeof(Elf64_Chdr),
					       packed.size - sizeof(Elf64_Chdr), plain, size,
					       NULL) == LIBDEFLATE_SUCCESS;
	libdeflate_free_decompressor(inflater);
	return good && write_all(fd, plain, size);
}

static bool write_zstd(int fd, struct cursor packed)
{
	Elf64_Chdr header;
	memcpy(&header, packed.bytes, sizeof(header));
	ZSTD_DStream *stream = ZSTD_createDStream();
	ZSTD_inBuffer in = { packed.bytes, packed.size, sizeof(header) };
	uint64_t total = 0;
	for (bool more = stream; more && total <= header.ch_size;) {
		uint8_t piece[32 * KIB];
		ZSTD_outBuffer out = { piece, sizeof(piece), 0 };
		more = !ZSTD_isError(ZSTD_decompressStream(stream, &out, &in)) &&
		       write_all(fd, piece, out.pos) && (in.pos < in.size || out.pos == out.size);
		total += out.pos;
	}
	ZSTD_freeDStream(stream);
	return total == header.ch_size;
}

// Appends the section's bytes to the copy, if libdw needs them, and corrects its header.
static bool copy_section(int fd, const struct image *image, size_t number, Elf64_Shdr *section)
{
	const char *name = image_section_name(image, section);
	struct cursor bytes = image_section_bytes(image, section);
	if (number != image->section_names && !is_needed(name)) {
		section->sh_type = SHT_NOBITS;
		return true;
	}
	off_t start = lseek(fd, roundup(lseek(fd, 0, SEEK_CUR), 8), SEEK_SET);
	Elf64_Chdr header = compression_of(image, section);
	bool packed = header.ch_type;
	if (header.ch_size / MAX_RATIO > bytes.size)
		return false;
	bool written = !packed ? write_all(fd, bytes.bytes, bytes.size)
		       : header.ch_type == COMPRESSION_ZSTD
			       ? write_zstd(fd, bytes)
			       : write_deflated(fd, bytes, header.ch_size);
	section->sh_flags &= packed ? ~(uint64_t)SHF_COMPRESSED : UINT64_MAX;
	section->sh_offset = (uint64_t)start;
	section->sh_size = (uint64_t)(lseek(fd, 0, SEEK_CUR) - start);
	return written;
}

struct image *inflate_sections(const struct image *image)
{
	size_t segment_bytes = image->segment_count * sizeof(Elf64_Phdr);
	size_t section_bytes = image->section_count * sizeof(Elf64_Shdr);
	Elf64_Ehdr header = image->header;
	header.e_phoff = sizeof(header);
	header.e_shoff = sizeof(header) + segment_bytes;
	scoped_free Elf64_Shdr *sections =
		memcpy(must_malloc(section_bytes), image->sections, section_bytes);
	uint64_t size = image->size;
	for (size_t i = 1; i < image->section_count; i++)
		size += MIN(compression_of(image, &sections[i]).ch_size, MAX_IN_MEMORY_BYTES);
	scoped_fd fd = size < MAX_IN_MEMORY_BYTES ? open_bytes(NULL, 0) : open_scratch();
	bool good = write_all(fd, &header, sizeof(header)) &&
		    write_all(fd, image->segments, segment_bytes) &&
		    write_all(fd, sections, section_bytes);
	for (size_t i = 1; good && i < image->section_count; i++)
		good = copy_section(fd, image, i, &sections[i]);
	if (!good ||
	    pwrite(fd, sections, section_bytes, (off_t)header.e_shoff) != (ssize_t)section_bytes)
		return NULL;
	struct error ignored;
	return image_open(fd_take(&fd), 0, &ignored);
}
