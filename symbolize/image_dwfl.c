#include "symbolize/image_dwfl.h"

#include <fcntl.h>
#include <sys/mman.h>

static int hand_over_file(Dwfl_Module *module, void **user_data, const char *name, Dwarf_Addr base,
			  char **file_name, Elf **elf)
{
	struct image_dwfl *handle = *user_data;
	const struct image *image = handle->image;
	if (image->file_offset == 0)
		return fcntl(image->fd, F_DUPFD_CLOEXEC, 0);
	// libelf writes to its section headers when it inflates a section, so it needs its own
	// copy.
	void *mapping = mmap(NULL, image->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
			     image->fd, (off_t)image->file_offset);
	if (mapping != MAP_FAILED) {
		handle->mapping = mapping;
		*elf = elf_memory(mapping, image->size);
	}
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
