#include "symbolize/elf/inflate.h"

#include <fcntl.h>
#include <libdeflate.h>
#include <lzma.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <zstd.h>

#include "core/io.h"
#include "core/thread.h"
#include "core/vec.h"
#include "symbolize/x86_64/regs.h"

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

struct piece {
	struct cursor bytes;
	Elf64_Chdr header;
	uint64_t offset; // in the copy
};

// Two threads work on it, since .debug_info alone takes about as long as all the rest.
struct copy {
	uint8_t *mapping;
	uint64_t size;
	VEC(struct piece) pieces;
	atomic_size_t next;
	atomic_bool failed;
};

static bool fill_piece(const struct copy *copy, const struct piece *piece)
{
	struct cursor in = piece->bytes;
	uint8_t *plain = copy->mapping + piece->offset;
	if (!piece->header.ch_type) {
		if (in.size)
			memcpy(plain, in.bytes, in.size);
		return true;
	}
	const uint8_t *packed = in.bytes + sizeof(piece->header);
	size_t packed_size = in.size - sizeof(piece->header), size = piece->header.ch_size;
	if (piece->header.ch_type == COMPRESSION_ZSTD)
		return ZSTD_decompress(plain, size, packed, packed_size) == size;
	struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
	bool good = inflater && libdeflate_zlib_decompress(inflater, packed, packed_size, plain,
							   size, NULL) == LIBDEFLATE_SUCCESS;
	libdeflate_free_decompressor(inflater);
	return good;
}

static void *fill_pieces(void *argument)
{
	struct copy *copy = argument;
	for (size_t i; !copy->failed && (i = copy->next++) < copy->pieces.len;)
		if (!fill_piece(copy, &copy->pieces.at[i]))
			copy->failed = true;
	return NULL;
}

// Huge pages, where the kernel has them to give, save 2,000 faults for glibc's 8 MB.
static void *map_memory(size_t size)
{
	size_t spare_size = roundup(size, PAGE_BYTES) + HUGE_PAGE_BYTES;
	uint8_t *spare =
		mmap(NULL, spare_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (spare == MAP_FAILED)
		return MAP_FAILED;
	size_t before = -(uintptr_t)spare % HUGE_PAGE_BYTES, after = HUGE_PAGE_BYTES - before;
	if (before)
		munmap(spare, before);
	munmap(spare + spare_size - after, after);
	madvise(spare + before, size, MADV_HUGEPAGE);
	return spare + before;
}

// The space is claimed first, since a full disk would otherwise fault in the mapping.
static void *map_scratch(int fd, size_t size)
{
	return posix_fallocate(fd, 0, (off_t)size) == 0
		       ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
		       : MAP_FAILED;
}

static bool fill(struct copy *copy)
{
	pthread_t helper;
	bool helped = thread_create(&helper, NULL, fill_pieces, copy) == 0;
	fill_pieces(copy);
	if (helped)
		pthread_join(helper, NULL);
	return !copy->failed;
}

static struct image *make_image(struct copy *copy)
{
	bool in_memory = copy->size < MAX_IN_MEMORY_BYTES;
	scoped_fd fd = in_memory ? -1 : open_scratch();
	copy->mapping = in_memory ? map_memory(copy->size) : map_scratch(fd, copy->size);
	if (copy->mapping == MAP_FAILED)
		return NULL;
	bool good = fill(copy);
	struct error ignored;
	if (good && in_memory)
		return image_adopt(copy->mapping, copy->size, &ignored);
	munmap(copy->mapping, copy->size);
	return good ? image_open(fd_take(&fd), 0, &ignored) : NULL;
}

// Gives the section its place in the copy, if libdw needs it, and corrects its header.
static bool place_section(struct copy *copy, const struct image *image, size_t number,
			  Elf64_Shdr *section)
{
	if (number != image->section_names && !is_needed(image_section_name(image, section))) {
		section->sh_type = SHT_NOBITS;
		return true;
	}
	struct piece piece = { image_section_bytes(image, section), compression_of(image, section),
			       roundup(copy->size, 8) };
	if (piece.header.ch_size / MAX_RATIO > piece.bytes.size)
		return false;
	section->sh_flags &= piece.header.ch_type ? ~(uint64_t)SHF_COMPRESSED : UINT64_MAX;
	section->sh_offset = piece.offset;
	section->sh_size = piece.header.ch_type ? piece.header.ch_size : piece.bytes.size;
	copy->size = section->sh_offset + section->sh_size;
	vec_push(&copy->pieces, piece);
	return true;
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
	struct copy copy = { .size = header.e_shoff + section_bytes };
	vec_push(&copy.pieces, { .bytes = cursor_over(&header, sizeof(header)) });
	vec_push(&copy.pieces,
		 { cursor_over(image->segments, segment_bytes), .offset = header.e_phoff });
	vec_push(&copy.pieces, { cursor_over(sections, section_bytes), .offset = header.e_shoff });
	bool good = true;
	for (size_t i = 1; good && i < image->section_count; i++)
		good = place_section(&copy, image, i, &sections[i]);
	struct image *inflated = good ? make_image(&copy) : NULL;
	vec_fini(&copy.pieces);
	return inflated;
}
