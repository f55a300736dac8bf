// A core's process as symbolize/ needs it. A core leaves out what was mapped from files, so those
// are looked for here, and used only if they are the same build.
#pragma once

#include "core/notes.h"
#include "sampler/corefile/elf_core.h"
#include "symbolize/elf/space_source.h"

// Start it with the first four set, and all zeros.
struct core_space {
	struct elf_core *core;
	struct notes *notes;
	const char *exe; // --exe, or NULL
	int sysroot_fd;	 // or -1
	VEC(struct core_file) files;
	struct mappings mappings; // `inode` is the number of a file, from 1
	bool missed_file;	  // one that a stack goes through
};

// Fails only if --exe cannot be used.
bool core_space_open(struct core_space *space, struct error *err);
struct space_source core_space_source(struct core_space *space);
void core_space_fini(struct core_space *space);
