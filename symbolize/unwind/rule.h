// How to get from a frame to its caller's, for one exact address. Decoding that from CFI costs
// 100-500 ns, and applying it a few, so each module keeps the rules that it has needed.
#pragma once

#include "symbolize/x86_64/regs.h"

enum rule_kind {
	RULE_NONE,    // nothing is known
	RULE_PLAIN,   // CFA = register + constant, with the return address just below it
	RULE_GENERAL, // needs the full CFI row
	RULE_SIGNAL,  // the kernel's signal frame
	RULE_OUTERMOST,
};

struct rule {
	uint8_t kind;
	uint8_t cfa_register;
	bool from_code;	  // deduced from the instructions, for want of CFI
	bool starts_here; // the return address is a function's first byte, not the end of a call
	bool after_clone; // and so the outermost frame, if the call gave 0
	bool interrupts;  // its caller made no call: a runtime has pushed the address
	bool may_switch;  // to another stack, so its runtime is asked first
	int32_t cfa_offset;
	int32_t saved_at[CALLEE_SAVED_COUNT];  // offset from the CFA, or 0 if the register is
					       // unchanged
	uint64_t function_start, function_end; // both 0 if unknown
};
