#include "symbolize/elf/image_dwfl.h"

#include <sys/mman.h>

#include "core/fd_budget.h"

// libelf writes to its section headers when it inflates a section, so it needs its own copy.
static void *map_own_copy(const struct image *image, int fd)
{
	int flags = MAP_PRIVATE | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);
	void *mapping = mmap(NULL, image->size, PROT_READ | PROT_WRITE, flags, fd,
			     fd < 0 ? 0 : (off_t)image->file_offset);
	if (mapping == MAP_FAILED)
		return NULL;
	return fd < 0 ? memcpy(mapping, image->bytes, image->size) : mapping;
}

static int hand_over_file(Dwfl_Module *module, void **user_data, const char *name, Dwarf_Addr base,
			  char **file_name, Elf **elf)
{
	struct image_dwfl *handle = *user_data;
	const struct image *image = handle->image;
	if (image->is_adopted) {
		*elf = elf_memory((char *)image->bytes, image->size);
		return -1;
	}
	scoped_fd fd = image_reopen(image);
	// By a descriptor, libdw also finds the .dwo files beside the module.
	if (image->file_offset == 0 && fd >= 0 && fd_may_keep(fd))
		return fd_take(&fd);
	handle->mapping = map_own_copy(image, fd >= 0 ? fd : image->fd);
	if (handle->mapping)
		*elf = elf_memory(handle->mapping, image->size);
	return -1;
}

static int find_nothing(Dwfl_Module *module, void **user_data, const char *name, Dwarf_Addr base,
			const char *file_name, const char *debuglink, GElf_Word crc,
			char **debug_name)
{
	return -1;
}

void image_dwfl_init(struct image_dwfl *handle, const struct image *image)
{
	static const Dwfl_Callbacks callbacks = { .find_elf = hand_over_file,
						  .find_debuginfo = find_nothing };
	*handle = (struct image_dwfl){ .image = image, .dwfl = dwfl_begin(&callbacks) };
	if (!handle->dwfl)
		return;
	handle->module =
		dwfl_report_module(handle->dwfl, "image", image->low_vaddr, image->high_vaddr);
	dwfl_report_end(handle->dwfl, NULL, NULL);
	void **user_data;
	if (dwfl_module_info(handle->module, &user_data, NULL, NULL, NULL, NULL, NULL, NULL))
		*user_data = handle;
}

void image_dwfl_fini(struct image_dwfl *handle)
{
	dwfl_end(handle->dwfl);
	if (handle->mapping)
		munmap(handle->mapping, handle->image->size);
	*handle = (struct image_dwfl){ 0 };
}
