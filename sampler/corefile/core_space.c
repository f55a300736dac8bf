#include "sampler/corefile/core_space.h"

#include <errno.h>
#include <fcntl.h>

#include "core/io.h"
#include "symbolize/elf/image.h"

#define MAX_VDSO_BYTES (256 * KIB)

struct core_file {
	char *path;
	uint64_t header_address; // where its first page is mapped, or 0
	bool is_program, is_sought, is_told;
	struct image *head;  // that page as the core has it, or NULL
	struct image *image; // the file itself, if it has been found
	struct error problem;
};

static struct image *read_head(struct elf_core *core, uint64_t address)
{
	union {
		Elf64_Ehdr header;
		char bytes[PAGE_BYTES];
	} page;
	if (!address || elf_core_read(core, address, &page, sizeof(page)) < sizeof(page) ||
	    memcmp(&page, ELFMAG, SELFMAG) != 0)
		return NULL;
	page.header.e_shoff = page.header.e_shnum = page.header.e_shstrndx = 0;
	struct error ignored;
	struct image *head = image_open(open_bytes(&page, sizeof(page)), 0, &ignored);
	if (head)
		fd_drop(&head->fd);
	return head;
}

// Stripping a file changes neither.
static bool is_same_build(const struct image *head, const struct image *image)
{
	if (head->build_id_size)
		return same_string(head->build_id_hex, image->build_id_hex);
	return head->header.e_entry == image->header.e_entry &&
	       head->low_vaddr == image->low_vaddr && head->high_vaddr == image->high_vaddr;
}

// Takes over fd. The first file that is there but wrong is the one to tell of.
static void try_file(struct core_file *file, int fd, const char *where)
{
	struct error why;
	struct image *image = fd < 0 ? NULL : image_open(fd, 0, &why);
	if (image && !file->image && (!file->head || is_same_build(file->head, image))) {
		file->image = image;
		return;
	}
	if (image && file->head && file->problem.errnum == ENOENT)
		error_set(
			&file->problem, 0,
			"%s is not the build that the process ran: its build id is %s, and the core has %s",
			where, image->build_id_size ? image->build_id_hex : "missing",
			file->head->build_id_size ? file->head->build_id_hex : "none");
	image_free(image);
}

static void seek(struct core_space *space, struct core_file *file)
{
	if (file->is_sought || !file->header_address)
		return;
	file->is_sought = true;
	error_set(&file->problem, 0, "%s is not here", file->path);
	file->problem.errnum = ENOENT;
	if (file->is_program && space->exe) {
		try_file(file, open_regular(AT_FDCWD, space->exe), space->exe);
		return;
	}
	if (space->sysroot_fd >= 0) {
		scoped_free char *where = must_format("%s in --sysroot", file->path);
		try_file(file, open_regular_in_root(space->sysroot_fd, file->path), where);
		try_file(file, open_regular(space->sysroot_fd, path_base(file->path)), where);
	}
	if (!file->image && (space->sysroot_fd < 0 || file->head))
		try_file(file, open_regular(AT_FDCWD, file->path), file->path);
}

// gcore writes no segment for what it leaves out, so the file has to say whether that is code.
static bool is_code(struct core_space *space, struct core_file *file, uint64_t base,
		    const struct core_file_range *range)
{
	if (!file->head)
		seek(space, file);
	const struct image *image = file->head ?: file->image;
	for (size_t i = 0; image && i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		uint64_t start =
			base + segment->p_vaddr - (image->low_vaddr & -(uint64_t)PAGE_BYTES);
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && start < range->end &&
		    start + segment->p_memsz > range->start)
			return true;
	}
	return false;
}

static void add_file_mappings(struct core_space *space)
{
	struct elf_core *core = space->core;
	scoped(map_fini) struct map numbers = { 0 }, bases = { 0 };
	vec_each(range, &core->files) {
		bool added;
		size_t length = strlen(range->path);
		uint64_t number =
			map_number(&numbers, hash_bytes(range->path, length), length, &added);
		length -= ends_with(range->path, " (deleted)") ? strlen(" (deleted)") : 0;
		if (added)
			vec_push(&space->files,
				 { .path = must_format("%.*s", (int)length, range->path) });
		struct core_file *file = vec_item(&space->files, number - 1);
		// lld maps the first page again for each segment that starts in it.
		uint64_t base = map_get(&bases, number, 0);
		const struct image *known = file->head ?: file->image;
		if (!range->offset &&
		    (!base ||
		     (known && range->start - base >= known->high_vaddr - known->low_vaddr)))
			map_put(&bases, number, 0, base = range->start);
		if (!file->header_address && base) {
			file->header_address = base;
			file->head = read_head(core, base);
		}
		file->is_program |=
			core->program_headers - range->start < range->end - range->start;
		const struct core_segment *segment = elf_core_segment(core, range->start);
		vec_push(&space->mappings,
			 { range->start, range->end, range->offset, .inode = number,
			   .path = file->path, .writable = segment && segment->writable,
			   .executable = segment ? segment->executable
						 : is_code(space, file, base, range) });
	}
}

// The vDSO is that of the kernel which wrote the core, and so is given as a file.
static void add_other_mappings(struct core_space *space)
{
	struct mappings of_files = space->mappings;
	space->mappings = (struct mappings){ 0 };
	vec_each(segment, &space->core->segments) {
		bool is_vdso = segment->start == space->core->vdso;
		if (!maps_find(&of_files, segment->start))
			vec_push(&space->mappings,
				 { segment->start, segment->end,
				   .inode = is_vdso ? space->files.len + 1 : 0,
				   .path = is_vdso ? "[vdso]" : "", .writable = segment->writable,
				   .executable = segment->executable });
	}
	vec_each(mapping, &of_files)
		vec_push(&space->mappings, *mapping);
	vec_fini(&of_files);
	vec_sort(&space->mappings, compare_leading_u64);
}

static struct core_file *file_of(struct core_space *space, const struct mapping *mapping)
{
	if (!mapping || !mapping->inode || mapping->inode > space->files.len)
		return NULL;
	seek(space, &space->files.at[mapping->inode - 1]);
	return &space->files.at[mapping->inode - 1];
}

bool core_space_open(struct core_space *space, struct error *err)
{
	add_file_mappings(space);
	add_other_mappings(space);
	if (!space->exe)
		return true;
	if (access(space->exe, R_OK) < 0)
		return fail(err, errno, "cannot read --exe %s", space->exe);
	const struct core_file *program =
		file_of(space, maps_find(&space->mappings, space->core->program_headers));
	if (!program || !program->is_sought)
		return fail(err, 0, "the core does not say where its program was; leave out --exe");
	if (!program->image && program->problem.errnum)
		return fail(err, 0,
			    "--exe %s is not a 64-bit x86 program; give the build of %s that ran",
			    space->exe, program->path);
	return program->image || fail(err, 0, "%s; give that build of %s with --exe",
				      program->problem.text, path_base(program->path));
}

static size_t read_from_file(struct core_space *space, uint64_t address, void *buffer, size_t size)
{
	const struct core_segment *segment = elf_core_segment(space->core, address);
	const struct mapping *mapping = maps_find(&space->mappings, address);
	// What the process had changed there, and was then cut off, is not what the file has.
	bool was_dumped = segment && address - segment->start < segment->dumped;
	const struct core_file *file = was_dumped ? NULL : file_of(space, mapping);
	uint64_t offset = file ? mapping->offset + (address - mapping->start) : 0;
	if (!file || !file->image || offset >= file->image->size)
		return 0;
	size = MIN(MIN(size, mapping->end - address), file->image->size - offset);
	memcpy(buffer, file->image->bytes + offset, size);
	return size;
}

static size_t read_memory(void *context, uint64_t address, void *buffer, size_t size)
{
	struct core_space *space = context;
	size_t done = 0;
	for (size_t got = 1; got && done < size; done += got) {
		char *rest = (char *)buffer + done;
		got = elf_core_read(space->core, address + done, rest, size - done)
			      ?: read_from_file(space, address + done, rest, size - done);
	}
	return done;
}

static bool read_maps(void *context, struct text *out)
{
	const struct core_space *space = context;
	vec_each(mapping, &space->mappings)
		maps_add_line(out, mapping);
	return true;
}

static int open_vdso(struct core_space *space, const struct mapping *mapping)
{
	size_t size = MIN(mapping->end - mapping->start, MAX_VDSO_BYTES);
	scoped_free char *bytes = must_malloc(size);
	return open_bytes(bytes, read_memory(space, mapping->start, bytes, size));
}

static int open_file(void *context, const struct mapping *mapping)
{
	struct core_space *space = context;
	struct core_file *file = file_of(space, mapping);
	if (!file)
		return open_vdso(space, mapping);
	if (!file->image && file->is_sought && !file->is_told)
		notes_add(space->notes, file->problem.errnum ? "missing-file" : "wrong-build",
			  "%s, so stacks through it are guesses; give the one that ran with %s",
			  file->problem.text, file->is_program ? "--exe" : "--sysroot");
	if (file->image && !file->head && !file->is_told)
		notes_add(
			space->notes, "unchecked-build",
			"the core lacks the first page of %s, so psamp cannot tell whether that is the build that ran",
			file->path);
	file->is_told = true;
	space->missed_file |= !file->image && file->is_sought;
	return file->image ? image_reopen(file->image) : -1;
}

static bool still_mapped(void *context, const struct mapping *mapping)
{
	return true;
}

static int open_root(void *context)
{
	return fcntl(((const struct core_space *)context)->sysroot_fd, F_DUPFD_CLOEXEC, 0);
}

// A perf map here with that pid may be any process's. No pid is negative.
static struct perf_map_owner identify(void *context)
{
	return (struct perf_map_owner){ .pid = -1 };
}

struct space_source core_space_source(struct core_space *space)
{
	return (struct space_source){ { read_memory, space }, read_maps, open_file,
				      still_mapped,	      open_root, identify };
}

void core_space_fini(struct core_space *space)
{
	vec_each(file, &space->files) {
		free(file->path);
		image_free(file->head);
		image_free(file->image);
	}
	vec_fini(&space->files);
	vec_fini(&space->mappings);
}
