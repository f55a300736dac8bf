// Sends a stopped thread through the code of symbolize/x86_64/detour.h. All that is written is
// harmless until one last PTRACE_SETREGS, so psamp may be killed at any point.
#pragma once

#include "symbolize/x86_64/detour.h"

struct detour {
	int tid;
	struct detour_plan plan;
};

// As detour_plan_begin().
bool detour_begin(struct detour *detour, int tid, const struct stopped_regs *stop);

enum detour_result {
	DETOUR_TAKEN,
	DETOUR_NO_STACK, // too little of it is left
	DETOUR_NO_CODE,	 // the process has no room for it, or the kernel refuses the write
};

// Writes the code and the frame, and sends the thread there.
enum detour_result detour_commit(const struct detour *detour);

// Where the code goes in that thread's process, or 0 if there is no room. It writes nothing.
uint64_t detour_find_place(int tid, const struct memory_reader *memory);

// The same for that many more bytes, just before such a place.
uint64_t detour_find_room(int tid, const struct memory_reader *memory, size_t size);

// Writes whole words below a stopped thread's stack pointer. False if the stack has no room.
bool detour_write_stack(int tid, uint64_t address, const void *words, size_t size);
