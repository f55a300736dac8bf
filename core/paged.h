// A growing array of which only a few megabytes are in memory. The rest is in a scratch file.
#pragma once

#include "core/vec.h"

// Start it with only `item_size` set, which is a power of two.
struct paged {
	size_t item_size, len;
	VEC(char *) pages;     // NULL for one that is in the file
	VEC(size_t) resident;  // the numbers of the others
	size_t next_to_go;     // an index of those
	struct ids scratch_fd; // none or one
};

// The item, which may be changed through the pointer. That holds until the next call.
void *paged_at(struct paged *array, size_t index);

// Adds zeroed items until there are `want`.
void paged_extend(struct paged *array, size_t want);
void paged_fini(struct paged *array);
