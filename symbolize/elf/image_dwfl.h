// An image as a libdwfl module, with its addresses as they are in the file. libdwfl gets the
// descriptor that psamp opened, and never searches for a file or the network by itself.
// Use each from one thread at a time.
#pragma once

#include <elfutils/libdwfl.h>

#include "symbolize/elf/image.h"

struct image_dwfl {
	const struct image *image;
	Dwfl *dwfl;
	Dwfl_Module *module; // NULL if libdwfl refused the file
	void *mapping;
};

// The struct must not move until image_dwfl_fini().
void image_dwfl_init(struct image_dwfl *handle, const struct image *image);
void image_dwfl_fini(struct image_dwfl *handle);
