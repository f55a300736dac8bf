// Text that a program has copied to other memory at the same address, as huge-page loaders do. The
// list of mappings then shows no file for it, or a scratch file. The rest of the module is still
// mapped around it, and says where the text of its file belongs.
#pragma once

#include "symbolize/elf/image.h"
#include "symbolize/elf/space_source.h"

struct remap {
	const struct mapping *neighbour; // a part of the file that is still mapped
	struct image *image;		 // the caller's to free
	uint64_t bias;
};

enum remap_result {
	REMAP_NONE,
	REMAP_FOUND,
	REMAP_DIFFERS, // a file's text belongs there, but it holds something else, at least for now
};

enum remap_result remap_find(const struct space_source *source, const struct mappings *mappings,
			     const struct mapping *code, struct remap *found);
