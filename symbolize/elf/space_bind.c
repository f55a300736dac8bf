#include "symbolize/elf/space_internal.h"

#include <fcntl.h>

#include "core/fd_budget.h"
#include "core/io.h"

#include "symbolize/elf/module_internal.h"
#include "symbolize/elf/remap.h"
#include "symbolize/x86_64/regs.h"
#include <sys/auxv.h>

#define MAX_REBUILT_BYTES (256 * MIB)

// The mapping that starts with the ELF header of the file whose code `mapping` is. In an archive
// it is not at offset 0. NULL for JIT code in a file.
static const struct mapping *find_header(const struct space *space, const struct mapping *mapping)
{
	const struct mapping *header = NULL;
	for (const struct mapping *at = mapping; mapping - at < 8; at--) {
		char magic[SELFMAG];
		if (mapping_same_file(at, mapping) && at->offset <= mapping->offset &&
		    (at->offset == 0 ||
		     (memory_read(&space->source.memory, at->start, magic, SELFMAG) &&
		      memcmp(magic, ELFMAG, SELFMAG) == 0))) {
			header = at;
			break;
		}
		if (at == space->mappings.at)
			break;
	}
	return header;
}

// lld and mold do not page-align segments in the file, so several mappings share a file page: the
// bias must come from the executable segment that overlaps the mapping, not from an equal offset.
static bool find_bias(const Elf64_Phdr *segments, size_t count, const struct mapping *mapping,
		      uint64_t elf_offset, uint64_t *bias)
{
	uint64_t first = mapping->offset - elf_offset,
		 last = first + (mapping->end - mapping->start);
	for (size_t i = 0; i < count; i++) {
		const Elf64_Phdr *segment = &segments[i];
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
		    segment->p_offset < last && first < segment->p_offset + segment->p_filesz) {
			*bias = mapping->start - first + segment->p_offset - segment->p_vaddr;
			return true;
		}
	}
	return false;
}

static void copy_memory(const struct memory_reader *memory, uint64_t address, uint64_t size, int fd,
			uint64_t offset)
{
	scoped_free char *piece = must_malloc(256 * KIB);
	for (uint64_t done = 0; done < size && offset + done < MAX_REBUILT_BYTES;) {
		size_t got = memory_read_some(memory, address + done, piece,
					      MIN(size - done, 256 * KIB));
		if (!got || pwrite(fd, piece, got, (off_t)(offset + done)) < 0)
			return;
		done += got;
	}
}

// What is loaded of a file that cannot be opened: it has the code, the CFI and the exported names.
static int rebuild_from_memory(const struct space *space, const struct mapping *mapping,
			       const struct mapping *first, uint64_t *bias)
{
	const struct memory_reader *memory = &space->source.memory;
	Elf64_Ehdr header;
	Elf64_Phdr segments[64];
	if (!memory_read(memory, first->start, &header, sizeof(header)) ||
	    header.e_phnum > ARRAY_SIZE(segments) ||
	    !memory_read(memory, first->start + header.e_phoff, segments,
			 header.e_phnum * sizeof(*segments)) ||
	    !find_bias(segments, header.e_phnum, mapping, first->offset, bias))
		return -1;
	scoped_fd fd = open_bytes(NULL, 0);
	for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++)
		if (segment->p_type == PT_DYNAMIC ||
		    (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W)))
			copy_memory(memory, *bias + segment->p_vaddr, segment->p_filesz, fd,
				    segment->p_offset);
	header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
	return pwrite(fd, &header, sizeof(header), 0) == sizeof(header) ? fd_take(&fd) : -1;
}

static struct image *open_image(struct space *space, const struct mapping *mapping,
				const struct mapping *first, bool *rebuilt, struct error *err)
{
	int fd = space->source.open_file(space->source.memory.context, mapping);
	struct image *image = fd < 0 ? NULL : image_open(fd, first->offset, err);
	uint64_t bias = 0;
	if (image &&
	    find_bias(image->segments, image->segment_count, mapping, first->offset, &bias))
		return image;
	image_free(image);
	error_set(err, 0, "cannot be opened, nor read from memory");
	fd = rebuild_from_memory(space, mapping, first, &bias);
	image = fd < 0 ? NULL : image_open(fd, 0, err);
	*rebuilt = image;
	if (image)
		image->relocated_by = bias;
	return image;
}

static struct module *file_module(struct space *space, const struct mapping *mapping,
				  const struct mapping *first)
{
	struct file_id file = { mapping->device, mapping->inode, first->offset };
	struct module *module = module_cache_find(space->cache, file);
	if (module)
		return module;
	struct error err;
	bool rebuilt = false;
	struct image *image = open_image(space, mapping, first, &rebuilt, &err);
	module = module_new(space->cache, mapping->path, image,
			    space->source.open_root(space->source.memory.context));
	// Nothing keeps the inode of a rebuilt file from being used again.
	if (!rebuilt)
		module->file = file;
	else
		module_add_problem(
			module, "module-from-memory",
			"%s %s, so it was read from memory and has only its exported names",
			mapping->path, mapping->deleted ? "is deleted" : "cannot be read");
	if (!image)
		module_add_problem(module, "unreadable-module", "%s %s", mapping->path, err.text);
	return module;
}

// The vDSO has no file, and is the same in every 64-bit process.
static struct module *vdso_module(struct space *space)
{
	struct file_id file = { .inode = UINT64_MAX };
	struct module *module = module_cache_find(space->cache, file);
	if (module)
		return module;
	// Our own copy is there even if the target has just exited. Its section headers come last.
	const Elf64_Ehdr *own = (const void *)getauxval(AT_SYSINFO_EHDR);
	int fd = open_bytes(own, own ? own->e_shoff + (size_t)own->e_shnum * own->e_shentsize : 0);
	struct error ignored;
	module = module_new(space->cache, "[vdso]", image_open(fd, 0, &ignored), -1);
	module->file = file;
	return module;
}

// gVisor's list of mappings gives the vDSO no name, but has its data just before it. That still
// holds once the process has ended. A core has its own vDSO, as a file.
static bool is_vdso(const struct space *space, const struct mapping *mapping)
{
	if (*mapping->path || mapping->writable)
		return !mapping->inode && strcmp(mapping->path, "[vdso]") == 0;
	return mapping > space->mappings.at && mapping[-1].end == mapping->start &&
	       strcmp(mapping[-1].path, "[vvar]") == 0;
}

static struct module *jit_module(struct space *space)
{
	void *context = space->source.memory.context;
	if (space->jit) {
		module_hold(space->jit);
		return space->jit;
	}
	// A container's mounts come apart when it ends, just after a map was written at exit. Its
	// /tmp can then be reached only by a descriptor of its own.
	scoped_fd root = space->source.open_root(context);
	int tmp =
		root < 0 ? -1 : openat(root, "tmp", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	space->jit = module_new(space->cache, "[jit]", NULL, tmp < 0 ? fd_take(&root) : tmp);
	space->jit->root_is_tmp = tmp >= 0;
	space->jit->process = space->source.identify(context);
	space->jit->source = "none";
	return space->jit;
}

// Takes over the caller's hold.
static void keep(struct space *space, struct module *module)
{
	vec_each(held, &space->held) {
		if (*held == module) {
			module_release(module);
			return;
		}
	}
	vec_push(&space->held, module);
}

// A scratch file that holds a copy of text is deleted, or does not start as an ELF file does.
static bool may_be_copy(const struct space *space, const struct mapping *mapping,
			const struct mapping *first)
{
	char magic[SELFMAG];
	bool is_alone =
		mapping == &vec_last(&space->mappings) || !mapping_same_file(mapping, mapping + 1);
	return !first || (mapping->deleted && is_alone) ||
	       (memory_read(&space->source.memory, first->start, magic, SELFMAG) &&
		memcmp(magic, ELFMAG, SELFMAG) != 0);
}

static bool bind_remapped(struct space *space, struct mapping *mapping)
{
	struct remap found;
	enum remap_result result = remap_find(&space->source, &space->mappings, mapping, &found);
	mapping->provisional = result != REMAP_NONE;
	if (result != REMAP_FOUND)
		return false;
	struct file_id file = { found.neighbour->device, found.neighbour->inode, 0 };
	mapping->bias = found.bias;
	mapping->module = module_cache_find(space->cache, file);
	if (mapping->module) {
		image_free(found.image);
		return true;
	}
	mapping->module = module_new(space->cache, found.neighbour->path, found.image,
				     space->source.open_root(space->source.memory.context));
	mapping->module->file = file;
	return true;
}

void bind_module(struct space *space, struct mapping *mapping)
{
	const struct mapping *first =
		mapping->inode && !mapping->shared ? find_header(space, mapping) : NULL;
	uint64_t shortages = fd_shortages(FD_FOR_FILE);
	if (is_vdso(space, mapping)) {
		first = mapping;
		mapping->module = vdso_module(space);
	} else if (may_be_copy(space, mapping, first) && bind_remapped(space, mapping)) {
		keep(space, mapping->module);
		return;
	} else {
		mapping->module = first ? file_module(space, mapping, first) : jit_module(space);
	}
	keep(space, mapping->module);
	const struct image *image = mapping->module->image;
	mapping->provisional |= !image && fd_shortages(FD_FOR_FILE) != shortages;
	mapping->bias = first ? first->start : 0;
	if (image && first)
		find_bias(image->segments, image->segment_count, mapping, first->offset,
			  &mapping->bias);
}
