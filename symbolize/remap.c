#include "symbolize/remap.h"

#include "symbolize/image.h"
#include "symbolize/x86_64_regs.h"

enum {
	MAX_DISTANCE = 16, // in mappings, since a loader may move the text piece by piece
	FILES_PER_SIDE = 2,
	PROBES = 8,
	PROBE_BYTES = 256
};

// Breakpoints, uprobes and text relocations change a few bytes. Other code shares hardly any.
static bool holds_text(const struct space *space, const struct image *image, uint64_t bias,
		       uint64_t start, uint64_t end)
{
	size_t compared = 0, same = 0;
	for (uint64_t probe = 0; probe < PROBES; probe++) {
		uint64_t address = start + (end - start) / PROBES * probe;
		struct cursor in_file = image_at_vaddr(image, address - bias);
		uint8_t in_memory[PROBE_BYTES];
		size_t size = MIN(MIN(end - address, sizeof(in_memory)), in_file.size);
		if (!memory_read(&space->source.memory, address, in_memory, size))
			return false;
		// Memory that has not been filled yet has the file's zeros too.
		for (size_t i = 0; i < size; i++) {
			compared += in_file.bytes[i] != 0;
			same += in_file.bytes[i] != 0 && in_file.bytes[i] == in_memory[i];
		}
	}
	return same > compared * 3 / 4;
}

static enum remap_result try_bias(const struct space *space, const struct mapping *code,
				  const struct image *image, uint64_t bias)
{
	enum remap_result result = REMAP_NONE;
	for (size_t i = 0; i < image->segment_count && result != REMAP_FOUND; i++) {
		const Elf64_Phdr *text = &image->segments[i];
		uint64_t start = MAX(code->start, bias + text->p_vaddr),
			 end = MIN(code->end, bias + text->p_vaddr + text->p_filesz);
		if (text->p_type == PT_LOAD && text->p_flags & PF_X && start < end)
			result = holds_text(space, image, bias, start, end) ? REMAP_FOUND
									    : REMAP_DIFFERS;
	}
	return result;
}

// In a file that lld or mold linked, several segments share a page, so each is tried.
static enum remap_result try_file(struct space *space, const struct mapping *code,
				  const struct mapping *neighbour, struct remap *found)
{
	struct error ignored;
	int fd = space->source.open_file(space->source.memory.context, neighbour);
	struct image *image = fd < 0 ? NULL : image_open(fd, 0, &ignored);
	enum remap_result result = REMAP_NONE;
	for (size_t i = 0; image && i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		if (segment->p_type != PT_LOAD ||
		    neighbour->offset < (segment->p_offset & -(uint64_t)PAGE_BYTES) ||
		    neighbour->offset >= segment->p_offset + segment->p_filesz)
			continue;
		uint64_t bias =
			neighbour->start - neighbour->offset + segment->p_offset - segment->p_vaddr;
		enum remap_result here = try_bias(space, code, image, bias);
		if (here == REMAP_FOUND) {
			*found = (struct remap){ neighbour, image, bias };
			return here;
		}
		result = MAX(result, here);
	}
	image_free(image);
	return result;
}

// The search starts after the text, where even a module whose header went with it has its data.
enum remap_result remap_find(struct space *space, const struct mapping *code, struct remap *found)
{
	enum remap_result result = REMAP_NONE;
	ptrdiff_t own = code - space->mappings.at;
	for (ptrdiff_t step = 1; step >= -1; step -= 2) {
		int files = 0;
		for (ptrdiff_t i = own + step;
		     (size_t)i < space->mappings.len && (i - own) * step <= MAX_DISTANCE &&
		     files < FILES_PER_SIDE;
		     i += step) {
			const struct mapping *neighbour = &space->mappings.at[i];
			if (!neighbour->inode || neighbour->shared || neighbour->executable)
				continue;
			files++;
			enum remap_result here = try_file(space, code, neighbour, found);
			if (here == REMAP_FOUND)
				return here;
			result = MAX(result, here);
		}
	}
	return result;
}
