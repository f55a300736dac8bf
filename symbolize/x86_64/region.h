// A region is the code that function tracing adds to a module: the stub, and after it the
// trampolines. It describes itself, so that any psamp can unwind through it, in a core file too.
// The stub includes this file, so it needs no C library.
#pragma once

#include <stdint.h>

#define REGION_MAGIC 0x3163742d706d6173 // "samp-tc1"

// A trampoline steps over the red zone, pushes three words and calls the stub. That saves the
// registers below them, by their DWARF numbers, with the flags in the place of sp.
#define PROBE_PUSHED_BYTES 152
#define PROBE_SAVED_BYTES 128

// At the region's start. All are offsets from there.
struct region_head {
	uint64_t magic;
	uint32_t size;
	// In the stub's way in: its first instruction, the first after the registers are saved, the
	// one that its C code returns to, and its last.
	uint32_t probe, saved, returned, leaving;
	uint32_t stub_size;
	uint32_t places, place_count;
};

// The code from `offset` to the next place stands for one instruction of the module, which has yet
// to run. They are sorted.
struct region_place {
	uint32_t offset;
	int32_t origin;
};
