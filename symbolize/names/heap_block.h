// The size of a block from malloc, where that is glibc's.
#pragma once

#include "symbolize/elf/memory.h"

// How many bytes are in use from that address on. 0 if it does not look like the start of a block.
uint64_t heap_block_size(const struct memory_reader *memory, uint64_t address);
