// Finds room for the jumps to a piece's trampolines.
//
// A probe goes before an instruction, so that instruction moves to a trampoline. Wherever code that
// stays can reach one that has moved, it needs an inlet: a jump of five bytes, written over that
// instruction and the moved ones after it. Failing that, an inlet is a jump of two bytes to an
// island, which is five spare bytes nearby. Or the inlet is done away with, by moving all that
// leads to it. Moving more never takes room from an inlet that has it.
//
// No inlet depends on another page. So the code is sound whichever of its pages have been written,
// and psamp may be killed at any point.
#pragma once

#include "instrument/ops.h"

enum {
	NEAR_JUMP_BYTES = 5,
	SHORT_JUMP_BYTES = 2,
};

// From the least change to the most.
enum means {
	BY_NEIGHBOURS,
	BY_ISLANDS,
	BY_REDIRECTING,	 // branches move too, so that their target needs no inlet
	BY_MOVING_CALLS, // as a push and a jump
};

// Moves that instruction, and whatever else that takes. False, with nothing changed, if there is no
// way.
bool window_open(struct ops *ops, struct op *op, enum means utmost);

// Takes back all moves.
void windows_close(struct ops *ops);

// How long the jump at that instruction is; 0 if it has none.
size_t inlet_bytes(const struct ops *ops, const struct op *op);

// Checks the result afresh.
bool windows_are_sound(const struct ops *ops);
