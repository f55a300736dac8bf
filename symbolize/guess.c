// Steps that CFI cannot make. A stack is full of stale return addresses, so each candidate is
// checked against the call before it, and against the frames that it would lead to.
#include "symbolize/cfi.h"
#include "symbolize/module_internal.h"
#include "symbolize/walk.h"
#include "symbolize/x86_64_decode.h"

#define MAX_FRAME_SCAN_BYTES MIB
#define MAX_RETURN_SCAN_BYTES (16 * KIB)
enum {
	TRIAL_FRAMES = 12,
	MAX_TRIALS = 64
};

// How well a return address fits the function that is to return to it.
enum link {
	LINK_WRONG,
	LINK_POSSIBLE, // an indirect call, a stub or a tail call
	LINK_DIRECT,
};

// *target is 0 unless the address follows a direct call.
static bool find_call(struct space *space, uint64_t address, uint64_t *target)
{
	uint8_t code[MAX_CALL_BYTES + 11];
	int64_t offset = 0;
	*target = 0;
	if (space_read_code(space, address - MAX_CALL_BYTES, code, MAX_CALL_BYTES) &&
	    x86_call_ends_here(code, &offset)) {
		*target = offset ? address + (uint64_t)offset : 0;
		return true;
	}
	if (space_read_code(space, address, code, sizeof(code)) &&
	    x86_special_return(cursor_over(code, sizeof(code))) != RULE_NONE)
		return true;
	// A goroutine returns to the second byte of runtime.goexit.
	const struct mapping *mapping = space_known_code(space, address);
	return mapping && mapping->module->prepared &&
	       image_section(mapping->module->image, ".gopclntab") &&
	       cfi_rule(mapping->module->cfi, address - 1 - mapping->bias, true)->kind ==
		       RULE_OUTERMOST;
}

bool guess_is_return_address(struct space *space, uint64_t address)
{
	uint64_t target;
	return find_call(space, address, &target);
}

static enum link check_link(const struct walk *callee, uint64_t return_address)
{
	uint64_t target;
	if (!find_call(callee->space, return_address, &target))
		return LINK_WRONG;
	uint64_t start = callee->rule.function_start + callee->bias;
	if (!target || !callee->module || !callee->module->image)
		return LINK_POSSIBLE;
	if (callee->rule.function_end && target == start)
		return LINK_DIRECT;
	struct walk called = { .space = callee->space, .trial = true };
	regs_set(&called.regs, DWARF_PC, target);
	walk_locate(&called, true);
	if (!called.module)
		return LINK_WRONG;
	if (!called.module->image)
		return LINK_POSSIBLE;
	// With no bounds known, a function is taken to start a little before pc.
	if (!callee->rule.function_end && !called.rule.function_end &&
	    called.module == callee->module && callee->vaddr - called.vaddr < 4 * KIB)
		return LINK_POSSIBLE;
	uint64_t end = called.rule.function_end ? called.rule.function_end : called.vaddr + 16;
	return x86_may_jump_to(called.module->image, called.vaddr, end, start - called.bias)
		       ? LINK_POSSIBLE
		       : LINK_WRONG;
}

// Whether the frames from *walk up hold together. Meeting the guessed function again means that
// they are most likely left over from a call which it made earlier.
static bool leads_on(struct walk walk, const struct walk *guessed, bool allow_recursion)
{
	walk.trial = true;
	for (int depth = 0; depth < TRIAL_FRAMES; depth++) {
		walk_locate(&walk, true);
		if (!walk.module)
			return false;
		if (walk.rule.kind == RULE_OUTERMOST || walk.rule.kind == RULE_NONE ||
		    walk_lacks_frame_pointer(&walk))
			return true;
		if (!allow_recursion && walk.module == guessed->module &&
		    walk.rule.function_start == guessed->rule.function_start)
			return false;
		struct walk callee = walk;
		if (!walk_step(&walk) ||
		    (walk.is_caller &&
		     check_link(&callee, walk.regs.value[DWARF_PC]) == LINK_WRONG))
			return false;
	}
	return true;
}

static enum link try_frame_pointer(const struct walk *walk, uint64_t fp, struct walk *caller)
{
	*caller = *walk;
	regs_set(&caller->regs, DWARF_FP, fp);
	return walk_step(caller) ? check_link(walk, caller->regs.value[DWARF_PC]) : LINK_WRONG;
}

bool guess_frame_pointer(struct walk *walk)
{
	struct frame_span span = cfi_frame_span(walk->module->cfi, walk->vaddr, walk->is_caller);
	uint64_t first = walk->regs.value[DWARF_SP] + span.bytes, word;
	struct walk caller, fallback = { 0 };
	int trials = 0;
	for (uint64_t fp = first; fp - first < MAX_FRAME_SCAN_BYTES && trials < MAX_TRIALS &&
				  stack_copy_read(walk->stack, fp + 8, &word);
	     fp += 8) {
		bool expected = fp == first && span.exact;
		// Above the frame pointer lies a return address, in realigned frames too.
		if (!(expected ? space_code(walk->space, word)
			       : space_known_code(walk->space, word)))
			continue;
		enum link link = try_frame_pointer(walk, fp, &caller);
		trials += link != LINK_WRONG;
		if (expected ? guess_is_return_address(walk->space, word) &&
				       caller.regs.value[DWARF_PC] == word
			     : link != LINK_WRONG && leads_on(caller, walk, link == LINK_DIRECT)) {
			*walk = caller;
			return true;
		}
		if (link != LINK_WRONG && !fallback.space && leads_on(caller, walk, true))
			fallback = caller;
	}
	if (fallback.space)
		*walk = fallback;
	return fallback.space;
}

static void return_through(struct walk *walk, uint64_t slot, uint64_t address)
{
	walk->regs.known &= 1U << DWARF_FP;
	regs_set(&walk->regs, DWARF_SP, slot + 8);
	regs_set(&walk->regs, DWARF_PC, address);
	walk->is_caller = true;
}

static bool follow_frame_pointer(struct walk *walk, uint64_t fp)
{
	uint64_t saved, address;
	if (fp % 8 || fp - walk->regs.value[DWARF_SP] > 8 * MIB ||
	    !stack_copy_read(walk->stack, fp, &saved) ||
	    !stack_copy_read(walk->stack, fp + 8, &address) || !space_code(walk->space, address))
		return false;
	// JIT compilers make frames with no call instruction.
	bool in_jit = walk->module && !walk->module->image && saved > fp;
	if (!in_jit && check_link(walk, address) == LINK_WRONG)
		return false;
	return_through(walk, fp + 8, address);
	regs_set(&walk->regs, DWARF_FP, saved);
	return true;
}

static bool scan_for_return(struct walk *walk)
{
	uint64_t sp = walk->regs.value[DWARF_SP], word;
	int trials = 0;
	for (uint64_t slot = sp; slot - sp < MAX_RETURN_SCAN_BYTES && trials < MAX_TRIALS &&
				 stack_copy_read(walk->stack, slot, &word);
	     slot += 8) {
		if (check_link(walk, word) == LINK_WRONG)
			continue;
		trials++;
		struct walk caller = *walk;
		return_through(&caller, slot, word);
		// If the frame pointer is unknown, the word below may be the caller's.
		uint64_t saved;
		if (!regs_has(&walk->regs, DWARF_FP) && slot > sp &&
		    stack_copy_read(walk->stack, slot - 8, &saved) && saved - slot < MIB)
			regs_set(&caller.regs, DWARF_FP, saved);
		if (leads_on(caller, walk, true)) {
			*walk = caller;
			return true;
		}
	}
	return false;
}

bool guess_caller(struct walk *walk)
{
	// After a call through a bad pointer, the return address is on top of the stack.
	if (!walk->module)
		return scan_for_return(walk);
	return (regs_has(&walk->regs, DWARF_FP) &&
		follow_frame_pointer(walk, walk->regs.value[DWARF_FP])) ||
	       scan_for_return(walk);
}
