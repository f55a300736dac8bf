#include "gpu/code_objects.h"

#include <ctype.h>
#include <elf.h>
#include <limits.h>

#include "core/io.h"

enum {
	MAX_CODE_OBJECTS = 1 << 16,
	MAX_NAME_BYTES = 8192
};
#define MAX_SYMBOL_BYTES (64 * MIB)

// An ELF file in a file, or in the target's memory.
struct source {
	const struct gpu_target *target;
	int fd;
	uint64_t start;
};

static bool source_read(const struct source *source, uint64_t offset, void *buffer, size_t size)
{
	if (source->fd >= 0)
		return read_at(source->fd, buffer, size, source->start + offset) == size;
	return source->target->read(source->target->context, source->start + offset, buffer, size);
}

static void add_string(const struct source *source, uint64_t offset, size_t limit, struct text *out)
{
	for (char c; limit-- && source_read(source, offset++, &c, 1) && c;)
		text_char(out, c);
}

static bool find_symbol(const struct source *source, uint64_t value, struct text *out)
{
	Elf64_Ehdr header;
	Elf64_Shdr table, names;
	if (!source_read(source, 0, &header, sizeof(header)) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return false;
	for (size_t i = 0;
	     i < header.e_shnum &&
	     source_read(source, header.e_shoff + i * sizeof(table), &table, sizeof(table));
	     i++) {
		if ((table.sh_type != SHT_DYNSYM && table.sh_type != SHT_SYMTAB) ||
		    table.sh_size > MAX_SYMBOL_BYTES)
			continue;
		scoped_free Elf64_Sym *symbols = must_malloc(table.sh_size);
		if (!source_read(source, table.sh_offset, symbols, table.sh_size) ||
		    !source_read(source, header.e_shoff + table.sh_link * sizeof(names), &names,
				 sizeof(names)))
			return false;
		for (size_t n = 0; n < table.sh_size / sizeof(*symbols); n++) {
			if (symbols[n].st_value == value &&
			    ELF64_ST_TYPE(symbols[n].st_info) == STT_OBJECT) {
				add_string(source, names.sh_offset + symbols[n].st_name,
					   MAX_NAME_BYTES, out);
				return out->len;
			}
		}
	}
	return false;
}

// file://PATH#offset=N&size=N, with the path percent-encoded, or
// memory://PID#offset=ADDRESS&size=N.
static bool find_in(const struct gpu_target *target, const char *uri, uint64_t value,
		    struct text *out)
{
	const char *offset = strstr(uri, "#offset=");
	scoped_text path = { 0 };
	for (const char *at = starts_with(uri, "file://") ? uri + strlen("file://") : "";
	     *at && *at != '#'; at++) {
		bool is_encoded = *at == '%' && isxdigit((unsigned char)at[1]) &&
				  isxdigit((unsigned char)at[2]);
		text_char(&path,
			  (char)(is_encoded ? strtol((char[]){ at[1], at[2], 0 }, NULL, 16) : *at));
		at += is_encoded ? 2 : 0;
	}
	scoped_fd fd = path.len ? target->open(target->context, path.at) : -1;
	struct source source = { target, fd,
				 offset ? strtoull(offset + strlen("#offset="), NULL, 0) : 0 };
	return (fd >= 0 || starts_with(uri, "memory://")) && find_symbol(&source, value, out);
}

bool gpu_find_kernel_symbol(const struct gpu_target *target, uint64_t debug_list,
			    uint64_t kernel_object, struct text *out)
{
	struct {
		uint64_t base, name, dynamic, next;
	} entry = { 0 }, nearest = { 0 };
	if (!target->read(target->context, debug_list + 8, &entry.next, sizeof(entry.next)))
		return false;
	for (size_t count = 0; count < MAX_CODE_OBJECTS && entry.next &&
			       target->read(target->context, entry.next, &entry, sizeof(entry));
	     count++)
		if (entry.base <= kernel_object && entry.base > nearest.base)
			nearest = entry;
	scoped_text uri = { 0 };
	add_string(&(struct source){ target, -1, 0 }, nearest.name, 3 * (size_t)PATH_MAX, &uri);
	return find_in(target, text_string(&uri), kernel_object - nearest.base, out);
}
