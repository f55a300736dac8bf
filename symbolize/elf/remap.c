#include "symbolize/elf/remap.h"

#include "symbolize/elf/image.h"
#include "symbolize/x86_64/regs.h"

enum {
	MAX_DISTANCE = 16, // in mappings, since a loader may move the text piece by piece
	FILES_PER_SIDE = 2,
	PROBES = 8,
	PROBE_BYTES = 256
};

// Breakpoints, uprobes and text relocations change a few bytes. Other code shares hardly any.
#define MIN_LIKENESS 0.75
#define NOT_THERE (-1.0)

// The share of the file's bytes that the memory has, from probes that include both ends.
static double likeness(const struct space_source *source, const struct image *image, uint64_t bias,
		       uint64_t start, uint64_t end)
{
	size_t compared = 0, same = 0, size = MIN(end - start, PROBE_BYTES);
	for (uint64_t probe = 0; probe < PROBES; probe++) {
		uint64_t address = start + (end - size - start) * probe / (PROBES - 1);
		struct cursor in_file = image_at_vaddr(image, address - bias);
		uint8_t in_memory[PROBE_BYTES];
		if (in_file.size < size || !memory_read(&source->memory, address, in_memory, size))
			return 0;
		// Memory that has not been filled yet has the file's zeros too.
		for (size_t i = 0; i < size; i++) {
			compared += in_file.bytes[i] != 0;
			same += in_file.bytes[i] != 0 && in_file.bytes[i] == in_memory[i];
		}
	}
	return compared ? (double)same / (double)compared : 0;
}

static double try_bias(const struct space_source *source, const struct mapping *code,
		       const struct image *image, uint64_t bias)
{
	double best = NOT_THERE;
	for (size_t i = 0; i < image->segment_count; i++) {
		const Elf64_Phdr *text = &image->segments[i];
		uint64_t start = MAX(code->start, bias + text->p_vaddr),
			 end = MIN(code->end, bias + text->p_vaddr + text->p_filesz);
		if (text->p_type == PT_LOAD && text->p_flags & PF_X && start < end)
			best = MAX(best, likeness(source, image, bias, start, end));
	}
	return best;
}

// Several segments may share the neighbour's page of the file, and their biases can differ by as
// little as a page. So the best fit counts, and not the first.
static enum remap_result try_file(const struct space_source *source, const struct mapping *code,
				  const struct mapping *neighbour, struct remap *found)
{
	struct error ignored;
	int fd = source->open_file(source->memory.context, neighbour);
	*found = (struct remap){ neighbour, fd < 0 ? NULL : image_open(fd, 0, &ignored), 0 };
	double best = NOT_THERE;
	for (size_t i = 0; found->image && i < found->image->segment_count; i++) {
		const Elf64_Phdr *segment = &found->image->segments[i];
		if (segment->p_type != PT_LOAD || segment->p_flags & PF_X ||
		    neighbour->offset < (segment->p_offset & -(uint64_t)PAGE_BYTES) ||
		    neighbour->offset >= segment->p_offset + segment->p_filesz)
			continue;
		uint64_t bias =
			neighbour->start - neighbour->offset + segment->p_offset - segment->p_vaddr;
		double fit = try_bias(source, code, found->image, bias);
		if (fit > best) {
			best = fit;
			found->bias = bias;
		}
	}
	if (best > MIN_LIKENESS)
		return REMAP_FOUND;
	image_free(found->image);
	return best < 0 ? REMAP_NONE : REMAP_DIFFERS;
}

// The search starts after the text, where even a module whose header went with it has its data.
enum remap_result remap_find(const struct space_source *source, const struct mappings *mappings,
			     const struct mapping *code, struct remap *found)
{
	enum remap_result result = REMAP_NONE;
	ptrdiff_t own = code - mappings->at;
	for (ptrdiff_t step = 1; step >= -1; step -= 2) {
		int files = 0;
		for (ptrdiff_t i = own + step;
		     (size_t)i < mappings->len && (i - own) * step <= MAX_DISTANCE &&
		     files < FILES_PER_SIDE;
		     i += step) {
			const struct mapping *neighbour = &mappings->at[i];
			if (!neighbour->inode || neighbour->shared || neighbour->executable)
				continue;
			files++;
			enum remap_result here = try_file(source, code, neighbour, found);
			if (here == REMAP_FOUND)
				return here;
			result = MAX(result, here);
		}
	}
	return result;
}
