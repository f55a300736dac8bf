// A thread's control block, which is what a pthread_t points at, in glibc and in musl.
#pragma once

#include "symbolize/elf/memory.h"

enum {
	GLIBC_TID_OFFSET = 720,
	MUSL_TID_OFFSET = 48,
	MAX_TID = 1 << 22
};

// It starts with its own address, but so does __dso_handle. glibc has it twice.
static inline bool is_glibc_control_block(const struct memory_reader *memory, uint64_t address)
{
	uint64_t words[3];
	return address % 8 == 0 && memory_read(memory, address, words, sizeof(words)) &&
	       words[0] == address && words[2] == address;
}

// In musl, the third and fourth words link all threads in a ring.
static inline bool is_musl_control_block(const struct memory_reader *memory, uint64_t address)
{
	uint64_t words[4], back;
	return memory_read(memory, address, words, sizeof(words)) && words[0] == address &&
	       memory_read(memory, words[3] + 16, &back, sizeof(back)) && back == address;
}

// The thread's id in its own pid namespace; 0 once it has exited, or was left behind by fork.
static inline int control_block_thread_id(const struct memory_reader *memory, uint64_t address)
{
	uint32_t tid = 0;
	// The only thread of a musl program is its own neighbour, and so looks like glibc's.
	if (is_musl_control_block(memory, address))
		memory_read(memory, address + MUSL_TID_OFFSET, &tid, sizeof(tid));
	else if (is_glibc_control_block(memory, address))
		memory_read(memory, address + GLIBC_TID_OFFSET, &tid, sizeof(tid));
	return tid < MAX_TID ? (int)tid : 0;
}
