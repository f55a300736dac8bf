#include "instrument/rewrite.h"

#include <errno.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "core/io.h"
#include "instrument/emit.h"
#include "symbolize/x86_64/regs.h"

// A file whose .bss is larger is not padded to its size.
#define MAX_HOLE_BYTES (256 * MIB)
#define MAX_DISTANCE_BYTES (1536 * MIB)

bool image_is_rewritten(const struct image *image)
{
	for (size_t i = 0; i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		struct cursor bytes = image_range(image, segment->p_offset, segment->p_filesz);
		if (segment->p_type == PT_LOAD && cursor_unsigned(&bytes, 8) == REGION_MAGIC)
			return true;
	}
	return false;
}

static uint64_t end_of_elf(const struct image *image)
{
	uint64_t end = image->header.e_shoff + (uint64_t)image->section_count * sizeof(Elf64_Shdr);
	for (size_t i = 0; i < image->segment_count; i++)
		end = MAX(end, image->segments[i].p_offset + image->segments[i].p_filesz);
	for (size_t i = 0; i < image->section_count; i++)
		if (image->sections[i].sh_type != SHT_NOBITS)
			end = MAX(end, image->sections[i].sh_offset + image->sections[i].sh_size);
	return end;
}

// Such a program finds its archive from the file's end. PyInstaller puts its own in a section.
static bool has_archive(const struct image *image)
{
	for (uint64_t at = end_of_elf(image); at < image->size; at++)
		if (image->bytes[at])
			return true;
	return image_section(image, "pydata");
}

bool rewrite_check(const struct image *image, const char *name, struct error *err)
{
	struct stat st;
	if (fstat(image->fd, &st) < 0)
		return fail(err, errno, "cannot read %s", name);
	if (st.st_mode & (S_ISUID | S_ISGID) ||
	    fgetxattr(image->fd, "security.capability", NULL, 0) > 0)
		return fail(
			err, 0,
			"%s is set-uid, set-gid or has capabilities, and a traced copy must not have such rights; to trace it without them, rewrite a plain copy (cp)",
			name);
	if ((image->header.e_type != ET_EXEC && image->header.e_type != ET_DYN) ||
	    !image_segment(image, PT_LOAD))
		return fail(
			err, 0,
			"%s is neither a program nor a shared library; rewrite what it is linked into",
			name);
	if (image_is_rewritten(image))
		return fail(
			err, 0,
			"%s is rewritten already; rewrite the original, with all the patterns at once",
			name);
	if (end_of_elf(image) > image->size)
		return fail(err, 0, "%s is cut short or damaged", name);
	if (has_archive(image))
		return fail(
			err, 0,
			"%s has an archive or other data appended, which it would no longer find; use `psamp run --trace` instead",
			name);
	if (image_exported_symbol(image, "_dl_debug_state") && !image_segment(image, PT_INTERP))
		return fail(err, 0, "%s is the dynamic loader; use `psamp run --trace` instead",
			    name);
	return true;
}

// Where the two new segments start. The state's page comes first.
struct placing {
	uint64_t offset, vaddr;
};

// Before Linux 5.18, and in some static programs, the headers' address is taken to be as far from
// the first segment as they are in the file.
static struct placing choose_place(const struct image *image)
{
	const Elf64_Phdr *first = image_segment(image, PT_LOAD);
	uint64_t shift = first->p_vaddr - first->p_offset;
	struct placing least = { roundup(image->size, PAGE_BYTES),
				 roundup(image->high_vaddr, PAGE_BYTES) };
	uint64_t offset = MAX(least.offset, least.vaddr - shift);
	return offset - least.offset > MAX_HOLE_BYTES || offset > MAX_DISTANCE_BYTES ||
			       shift % PAGE_BYTES
		       ? least
		       : (struct placing){ offset, offset + shift };
}

static void align(struct text *region)
{
	while (region->len % 8)
		text_char(region, 0);
}

static void add_names_and_settings(const struct rewrite_request *request, struct patch *patch)
{
	struct text *region = &patch->region;
	align(region);
	uint32_t names = (uint32_t)region->len;
	uint32_t chunks = plan_emit_names(request->plan,
					  path_base(module_path(request->plan->module)), region);
	uint32_t settings = (uint32_t)region->len;
	text_bytes(region, request->psamp, strlen(request->psamp) + 1);
	vec_each(setting, request->settings)
		text_bytes(region, *setting, strlen(*setting) + 1);
	text_char(region, 0);
	align(region);
	struct stub_head *head = patch_head(patch);
	head->names = names;
	head->name_chunks = chunks;
	head->settings = settings;
	head->least_ns = (uint64_t)request->options->least_ns;
}

// The loader wants the segments in the order of their addresses.
static void add_headers(const struct image *image, struct placing place, struct patch *patch,
			Elf64_Ehdr *header)
{
	uint64_t table = PAGE_BYTES + patch->region.len;
	uint64_t table_bytes = (image->segment_count + 2) * sizeof(Elf64_Phdr);
	uint64_t region_bytes = patch->region.len + table_bytes;
	const Elf64_Phdr added[] = {
		{ PT_LOAD, PF_R | PF_W, place.offset, place.vaddr, place.vaddr, PAGE_BYTES,
		  PAGE_BYTES, PAGE_BYTES },
		{ PT_LOAD, PF_R | PF_X, place.offset + PAGE_BYTES, place.vaddr + PAGE_BYTES,
		  place.vaddr + PAGE_BYTES, region_bytes, region_bytes, PAGE_BYTES },
	};
	size_t last_load = 0;
	for (size_t i = 0; i < image->segment_count; i++)
		last_load = image->segments[i].p_type == PT_LOAD ? i : last_load;
	for (size_t i = 0; i < image->segment_count; i++) {
		Elf64_Phdr segment = image->segments[i];
		if (segment.p_type == PT_PHDR) {
			segment.p_offset = place.offset + table;
			segment.p_vaddr = segment.p_paddr = place.vaddr + table;
			segment.p_filesz = segment.p_memsz = table_bytes;
		}
		text_bytes(&patch->region, &segment, sizeof(segment));
		if (i == last_load)
			text_bytes(&patch->region, added, sizeof(added));
	}
	header->e_phoff = place.offset + table;
	header->e_phnum = (uint16_t)(image->segment_count + 2);
	if (patch->start)
		header->e_entry = place.vaddr + PAGE_BYTES + patch->start;
}

static bool copy_file(const struct image *image, int fd)
{
	off_t done = 0;
	while ((size_t)done < image->size &&
	       sendfile(fd, image->fd, &done, image->size - (size_t)done) > 0)
		continue;
	return (size_t)done == image->size;
}

// Near changes go in one write.
static bool write_changes(const struct image *image, const struct patch *patch, uint64_t base,
			  int fd)
{
	scoped_text bytes = { 0 };
	for (size_t first = 0, next = 0; first < patch->changes.len; first = next) {
		int32_t start = patch->changes.at[first].offset;
		struct cursor code = image_at_vaddr(image, base + (uint64_t)start);
		text_truncate(&bytes, 0);
		for (; next < patch->changes.len; next++) {
			const struct code_change *change = &patch->changes.at[next];
			size_t offset = (size_t)(change->offset - start);
			if (offset + change->size > MIN(code.size, 16 * (size_t)PAGE_BYTES))
				break;
			text_bytes(&bytes, code.bytes + bytes.len, offset - bytes.len);
			text_bytes(&bytes, change->after, change->size);
		}
		if (!write_at(fd, bytes.at, bytes.len, (uint64_t)(code.bytes - image->bytes)))
			return false;
	}
	return true;
}

bool rewrite_write(const struct rewrite_request *request, int fd, struct error *err)
{
	const struct image *image = module_image(request->plan->module);
	struct placing place = choose_place(image);
	uint64_t base = place.vaddr + PAGE_BYTES;
	scoped(patch_fini) struct patch patch;
	if (!plan_emit(request->plan, base, -PAGE_BYTES, request->options->with_traps, &patch))
		return fail(err, 0,
			    "its code and data span more than a jump of four bytes can reach");
	add_names_and_settings(request, &patch);
	Elf64_Ehdr header = image->header;
	add_headers(image, place, &patch, &header);
	return (copy_file(image, fd) && write_changes(image, &patch, base, fd) &&
		write_at(fd, &header, sizeof(header), 0) &&
		write_at(fd, patch.region.at, patch.region.len, place.offset + PAGE_BYTES)) ||
	       fail(err, errno, "a write failed");
}
