// From a pthread_t to its thread, for runtimes that store one and run on any C library.
#pragma once

#include "symbolize/runtimes/futex.h"
#include "symbolize/runtimes/glibc/thread_block.h"
#include "symbolize/runtimes/musl/musl.h"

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
