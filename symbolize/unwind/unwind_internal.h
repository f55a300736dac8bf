// One step up a stack, by rule or by guess. Inside the unwinder only.
#pragma once

#include "symbolize/unwind/rule.h"
#include "symbolize/unwind/unwind.h"

struct walk {
	struct space *space;
	struct stack_copy *stack;
	struct regs regs;
	bool is_caller; // pc is a return address
	bool trial;	// of a guess, so pc may be any number

	// Of the current frame, from walk_locate().
	struct module *module;
	uint64_t bias, vaddr;
	struct rule rule;
};

// Finds the current frame's module and rule. False if the module is not ready and `wait` is not
// set.
bool walk_locate(struct walk *walk, bool wait);

// Moves to the caller by the current frame's rule. False, with nothing changed, if that fails.
bool walk_step(struct walk *walk);

// Whether the frame's rule may need the frame pointer, and that is unknown.
bool walk_lacks_frame_pointer(const struct walk *walk);

// Finds the frame pointer on the stack, and moves to the caller with it.
bool guess_frame_pointer(struct walk *walk);

// Moves to the caller of a frame that has no usable rule: by the frame pointer, else by a scan.
bool guess_caller(struct walk *walk);

// Whether an address could be returned to: it follows a call, or ends a signal handler or fiber.
bool guess_is_return_address(struct space *space, uint64_t address);

void libunwind_walk(const struct unwind_request *request, struct backtrace *out);
