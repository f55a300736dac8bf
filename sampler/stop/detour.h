// Sends a stopped thread through the code of symbolize/x86_64/detour.h. All that is written is
// harmless until one last PTRACE_SETREGS, so psamp may be killed at any point.
#pragma once

#include "symbolize/x86_64/detour.h"
#include "symbolize/x86_64/syscall.h"

struct detour {
	int tid;
	const struct stopped_regs *stop;
	struct call call; // the program's own
	uint64_t done;	  // its count so far
	uint64_t frame_address;
	struct detour_frame frame;
};

// For a thread at the end of a call whose result is not negative. If it is on a detour already,
// this takes that over, so its stack does not grow. False if that detour has a second call to come.
bool detour_begin(struct detour *detour, int tid, const struct stopped_regs *stop);

// Where a part of detour->frame will be in the target.
static inline uint64_t detour_address_of(const struct detour *detour, const void *part)
{
	return detour->frame_address +
	       (uint64_t)((const char *)part - (const char *)&detour->frame);
}

enum detour_result {
	DETOUR_TAKEN,
	DETOUR_NO_STACK, // too little of it is left
	DETOUR_NO_CODE,	 // the process has no room for it, or the kernel refuses the write
};

// Makes the thread issue the call again with these arguments. If that returns `then_if` it issues
// the frame's second call too. A signal handler that is due ends the detour before it begins.
enum detour_result detour_continue_call(struct detour *detour, const uint64_t args[6],
					uint64_t then_if);

// Makes a thread at the end of an exec call execve again. If that fails, the program starts as it
// is.
enum detour_result detour_repeat_exec(struct detour *detour, uint64_t path, uint64_t argv,
				      uint64_t envp);

// Where the code goes in that thread's process, or 0 if there is no room. It writes nothing.
uint64_t detour_find_place(int tid, const struct memory_reader *memory);
