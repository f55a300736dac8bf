// glibc's control block, which is what a pthread_t points at.
#pragma once

#include "symbolize/elf/memory.h"

enum {
	GLIBC_TID_OFFSET = 720
};

// It starts with its own address, but so does __dso_handle. glibc has it twice.
static inline bool is_glibc_control_block(const struct memory_reader *memory, uint64_t address)
{
	uint64_t words[3];
	return address % 8 == 0 && memory_read(memory, address, words, sizeof(words)) &&
	       words[0] == address && words[2] == address;
}
