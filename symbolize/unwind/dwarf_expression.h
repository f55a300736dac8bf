// Evaluates the DWARF expressions that CFI and variables use, as libdw decodes them. libdwfl's own
// evaluator cannot serve: it reports an unknown register or a failed read as the end of the stack.
#pragma once

#include <elfutils/libdw.h>

#include "symbolize/unwind/stack_copy.h"

struct expression_input {
	const struct regs *regs;
	struct stack_copy *stack;
	uint64_t cfa, frame_base; // 0 if unknown
};

// The number that the expression computes. False if it needs what is unknown or unsupported.
bool expression_value(const Dwarf_Op *ops, size_t count, const struct expression_input *input,
		      uint64_t *value);

// Whether that number is the value itself, and not its address.
bool expression_gives_value(const Dwarf_Op *ops, size_t count);

// What the location that the expression describes holds.
bool expression_load(const Dwarf_Op *ops, size_t count, const struct expression_input *input,
		     uint64_t *value);
