// The code that psamp writes into a target to repair a stop, and the frame that it works from. A
// thread that is sent there makes one or two system calls, adds up their counts, restores its
// registers and goes back to where it was. It needs psamp for none of that.
//
// In the code, rbx is the count so far. r12 is what the call under way must return for a second
// call to follow, or 0. They are registers so that one PTRACE_SETREGS can change them.
#pragma once

#include "symbolize/unwind/stack_copy.h"
#include "symbolize/x86_64/syscall.h"

enum {
	DETOUR_BYTES = 104, // it stands in the last so many bytes of a page
	// Offsets in the code.
	DETOUR_AFTER_CALL = 2,
	DETOUR_SECOND_CALL = 18,
};

extern const uint8_t detour_code[DETOUR_BYTES];

static const uint8_t detour_saved[] = { DWARF_RBX, DWARF_R12, DWARF_RDI, DWARF_RSI, DWARF_RDX,
					DWARF_R10, DWARF_R8,  DWARF_R9,	 DWARF_PC,  DWARF_SP };

// At the thread's stack pointer.
struct detour_frame {
	uint64_t flags;
	uint64_t saved[ARRAY_SIZE(detour_saved)];
	uint64_t number;
	uint64_t second_args[2]; // rsi and rdx of the second call; the rest are the first's
	uint64_t scratch[16];	 // what the arguments point to
	uint64_t inode;		 // of the call's file; for psamp alone
};

// Whether the code is at this address.
bool detour_contains(const struct memory_reader *memory, uint64_t pc);

// For a thread in the code: makes *regs those that it will go back with.
bool detour_step_out(struct stack_copy *stack, struct regs *regs);

// A detour before anything has been written.
struct detour_plan {
	struct call call; // the program's own
	uint64_t done;	  // its count so far
	uint64_t frame_address;
	struct detour_frame frame;
	struct user_regs_struct user;
	uint64_t entry; // in the code
};

// For a thread at the end of a call whose result is not negative. If it is on a detour already,
// this takes that over, so its stack does not grow. False if that detour has a second call to come.
bool detour_plan_begin(struct detour_plan *plan, const struct memory_reader *memory,
		       const struct stopped_regs *stop);

// Where a part of plan->frame will be in the target.
static inline uint64_t detour_address_of(const struct detour_plan *plan, const void *part)
{
	return plan->frame_address + (uint64_t)((const char *)part - (const char *)&plan->frame);
}

// The thread is to issue the call again with these arguments. If that returns `then_if` it issues
// the frame's second call too. A signal handler that is due ends the detour before it begins.
void detour_plan_continue_call(struct detour_plan *plan, const uint64_t args[6], uint64_t then_if);

// A thread at the end of an exec is to call execve again. If that fails, the program starts as it
// is.
void detour_plan_repeat_exec(struct detour_plan *plan, uint64_t path, uint64_t argv, uint64_t envp);

// The registers that send the thread there, with the code at `place`.
struct user_regs_struct detour_plan_registers(const struct detour_plan *plan, uint64_t place);
