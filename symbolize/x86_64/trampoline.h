// From a thread in a region's code to where it stands in the program.
#pragma once

#include "symbolize/unwind/stack_copy.h"
#include "symbolize/x86_64/region.h"

// `mapped_at` is the start of the mapping that holds pc. If a region has it, this makes *regs those
// that the program itself has.
bool trampoline_step_out(const struct memory_reader *memory, uint64_t mapped_at,
			 struct stack_copy *stack, struct regs *regs);
