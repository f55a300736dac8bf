// musl's control block, which is what a pthread_t points at.
#pragma once

#include "symbolize/elf/memory.h"

enum {
	MUSL_TID_OFFSET = 48
};

// It starts with its own address, and its third and fourth words link all threads in a ring.
static inline bool is_musl_control_block(const struct memory_reader *memory, uint64_t address)
{
	uint64_t words[4], back;
	return memory_read(memory, address, words, sizeof(words)) && words[0] == address &&
	       memory_read(memory, words[3] + 16, &back, sizeof(back)) && back == address;
}
