// One 64-bit x86 ELF file, mapped, with every access checked against its size. Opening reads only
// the headers. An image is read-only, so any thread may use it.
//
// If the file is truncated while it is mapped, the lost pages read as zeros in place of SIGBUS, for
// libdw's mappings too. image_changed() then says that nothing read from it can be trusted.
#pragma once

#include <elf.h>

#include "core/cursor.h"
#include "core/error.h"

enum {
	MAX_BUILD_ID_BYTES = 64
};

struct image {
	int fd;		 // -1 if it could not be spared
	char *path;	 // then: where the file was
	bool is_adopted; // there is no file, and libelf may write to the bytes
	uint64_t device, inode;
	uint64_t file_offset; // of the ELF header; not 0 for a library inside an archive
	const uint8_t *bytes;
	size_t size;
	struct timespec modified;
	Elf64_Ehdr header;
	Elf64_Phdr *segments;
	size_t segment_count;
	Elf64_Shdr *sections;
	size_t section_count, section_names;
	uint64_t low_vaddr, high_vaddr;
	uint64_t relocated_by;	 // if rebuilt from memory: what the loader added to .dynamic's
				 // pointers
	uint64_t build_id_vaddr; // 0 if the id is not in memory
	uint8_t build_id[MAX_BUILD_ID_BYTES];
	size_t build_id_size;
	bool has_gnu_abi_tag; // as glibc's files have, and every program that was linked with it
	char build_id_hex[2 * MAX_BUILD_ID_BYTES + 1];
};

// Takes over fd, also when it fails and returns NULL. file_offset is a multiple of the page size.
struct image *image_open(int fd, uint64_t file_offset, struct error *err);
// The same for a writable anonymous mapping, which it takes over.
struct image *image_adopt(void *mapping, size_t size, struct error *err);
void image_free(struct image *image);

// A new descriptor of the file, or -1 if the image has none and the file is no longer at its path.
int image_reopen(const struct image *image);

// Where the file is, or was. The caller frees it.
char *image_path(const struct image *image);

bool image_changed(const struct image *image);

// Each gives an empty cursor for what the file does not hold.
struct cursor image_range(const struct image *image, uint64_t offset, uint64_t size);
struct cursor image_section_bytes(const struct image *image, const Elf64_Shdr *section);
struct cursor image_at_vaddr(const struct image *image, uint64_t vaddr); // to its segment's end

// These return NULL if there is none. A section with no bytes in the file does not count.
const Elf64_Shdr *image_section(const struct image *image, const char *name);
const char *image_section_name(const struct image *image, const Elf64_Shdr *section);
const Elf64_Phdr *image_segment(const struct image *image, uint32_t type);

// An executable, and not a library. libc.so, which can be run, is both.
bool image_is_program(const struct image *image);

// The dynamic symbols and their names, found without section headers if need be.
void image_dynamic_symbols(const struct image *image, struct cursor *symbols, struct cursor *names);

// The address of a dynamic symbol that the file defines, or 0.
uint64_t image_exported_symbol(const struct image *image, const char *name);
// Gives back the memory of a range that has been scanned. Not for an adopted image, which would
// lose the bytes.
void image_forget(struct cursor range);
