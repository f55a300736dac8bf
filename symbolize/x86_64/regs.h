// The registers of one frame, by their DWARF numbers. Some may be unknown.
#pragma once

#include "core/base.h"

enum dwarf_register {
	DWARF_RAX,
	DWARF_RDX,
	DWARF_RCX,
	DWARF_RBX,
	DWARF_RSI,
	DWARF_RDI,
	DWARF_FP, // rbp
	DWARF_SP,
	DWARF_R8,
	DWARF_R9,
	DWARF_R10,
	DWARF_R11,
	DWARF_R12,
	DWARF_R13,
	DWARF_R14,
	DWARF_R15,
	DWARF_PC,
	DWARF_REGISTER_COUNT,
};

// What a function must preserve for its caller. The frame pointer comes first.
static const uint8_t callee_saved[] = { DWARF_FP,  DWARF_RBX, DWARF_R12,
					DWARF_R13, DWARF_R14, DWARF_R15 };
enum {
	CALLEE_SAVED_COUNT = sizeof(callee_saved),
	CALLEE_SAVED_MASK = 1 << DWARF_FP | 1 << DWARF_RBX | 0xf << DWARF_R12,
	RED_ZONE_BYTES = 128, // below sp, and still in use
	PAGE_BYTES = 4096,
};

struct regs {
	uint64_t value[DWARF_REGISTER_COUNT];
	uint32_t known; // a bit per register
};

static inline bool regs_has(const struct regs *regs, uint64_t number)
{
	return number < DWARF_REGISTER_COUNT && (regs->known >> number & 1);
}

static inline void regs_set(struct regs *regs, unsigned number, uint64_t value)
{
	regs->value[number] = value;
	regs->known |= 1U << number;
}
