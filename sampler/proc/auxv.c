#include "sampler/proc/auxv.h"

#include <elf.h>
#include <fcntl.h>

#include "core/io.h"
#include "sampler/proc/procfs.h"

struct auxv auxv_read(int tid)
{
	scoped_fd fd = procfs_open(O_RDONLY, "%d/auxv", tid);
	Elf64_auxv_t entries[64];
	size_t count = read_at(fd, entries, sizeof(entries), 0) / sizeof(*entries);
	// The kernel writes the list in the program's word size. No 64-bit type has its upper half
	// set.
	struct auxv auxv = { .is_32_bit = count && entries[0].a_type >> 32 };
	for (const Elf64_auxv_t *entry = entries; entry < entries + count; entry++) {
		if (entry->a_type == AT_SYSINFO_EHDR)
			auxv.vdso = entry->a_un.a_val;
		else if (entry->a_type == AT_BASE)
			auxv.loader = entry->a_un.a_val;
		else if (entry->a_type == AT_PHDR)
			auxv.headers = entry->a_un.a_val;
		else if (entry->a_type == AT_EXECFN)
			auxv.path = entry->a_un.a_val;
	}
	return auxv;
}
