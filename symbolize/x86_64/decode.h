// Splits 64-bit x86 code into instructions. It knows every length, but leaves meaning to its users,
// who care for the dozen instructions that move the stack or jump.
#pragma once

#include "core/cursor.h"

// Registers as the instruction set numbers them.
enum {
	X86_SP = 4,
	X86_BP = 5,
	X86_R11 = 11,
	X86_RIP = 16,
	X86_NO_REGISTER = 17
};

struct instruction {
	uint8_t length;
	uint8_t modrm_offset; // 0 if it has none; a displacement from rip follows that byte
	uint16_t opcode; // 0x0fXX in the two-byte map; OPCODE_OTHER for vector and three-byte ones
	bool wide;	 // 64-bit operands
	bool repeat;	 // an f3 prefix
	bool in_memory;	 // the r/m operand is memory at base + displacement (+ an index)
	bool indexed;
	uint8_t index;
	uint8_t reg;  // the ModRM register or opcode extension
	uint8_t base; // the r/m register, or the one in the opcode
	int64_t displacement, immediate;
};

enum {
	OPCODE_OTHER = 0xffff
};

// Decodes the instruction at the cursor's position. False if it is cut short or invalid.
bool x86_decode(struct cursor code, struct instruction *out);

enum flow {
	FLOW_NEXT,
	FLOW_BRANCH, // to the next instruction or the immediate
	FLOW_JUMP,
	FLOW_JUMP_INDIRECT,
	FLOW_CALL,
	FLOW_CALL_INDIRECT,
	FLOW_RETURN,
	FLOW_TRAP,
};

enum flow x86_flow(const struct instruction *instruction);

// The calls that could end just after these bytes. Read backwards, code can be both.
enum {
	MAX_CALL_BYTES = 7
};
struct call_before {
	bool direct, indirect;
	int64_t offset; // of the direct one's target, from the end
};
struct call_before x86_call_before(const uint8_t before[MAX_CALL_BYTES]);
