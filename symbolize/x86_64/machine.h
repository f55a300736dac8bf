// What is known of the registers and of memory as 64-bit x86 code is followed on paper. It computes
// the few instructions that move addresses and test flags, and forgets what any other may change.
#pragma once

#include "symbolize/elf/memory.h"
#include "symbolize/x86_64/decode.h"
#include "symbolize/x86_64/regs.h"

enum {
	X86_DX = 2,
	X86_DI = 7,
	X86_REGISTERS = 16,
	MAX_STORES = 32,
};

struct value {
	uint64_t bits;
	bool is_known;
};

struct machine {
	const struct memory_reader *memory; // as it is now, beneath the stores
	struct value regs[X86_REGISTERS];
	struct value is_equal; // the zero flag
	struct store {
		uint64_t address;
		struct value value;
		size_t size;
	} stores[MAX_STORES];
	size_t store_count;
	bool has_lost_stores;
};

// With the stack pointer and the registers that a call preserves, where `regs` has them.
void machine_init(struct machine *machine, const struct memory_reader *memory,
		  const struct regs *regs);

void machine_keep_stores(struct machine *machine, const struct machine *earlier);

// A thread that was not stopped shows only the registers that inner frames have saved. This adds
// those that can hold only one constant at offset `place` of the function, which starts at `start`
// in the process.
void machine_add_constants(struct machine *machine, struct cursor function, uint64_t start,
			   size_t place);

struct value machine_load(const struct machine *machine, struct value address, size_t size);
// Of an instruction's operand in memory.
struct value machine_address(const struct machine *machine, const struct instruction *instruction,
			     uint64_t end);

// For an instruction that does not jump. `end` is its end's address in the process.
void machine_step(struct machine *machine, const struct instruction *instruction, uint64_t end);

// Into a function, out of it, and over one that is not followed.
void machine_enter(struct machine *machine);
void machine_leave(struct machine *machine);
void machine_skip_call(struct machine *machine);

// Whether a conditional jump is taken.
struct value machine_takes(const struct machine *machine, const struct instruction *branch);
