// Steps that CFI cannot make. A stack is full of stale return addresses, so each candidate is
// checked against the call before it, and against the frames that it would lead to.
#include "symbolize/elf/module_internal.h"
#include "symbolize/unwind/cfi.h"
#include "symbolize/unwind/unwind_internal.h"
#include "symbolize/x86_64/decode.h"

#define MAX_FRAME_SCAN_BYTES MIB
#define MAX_RETURN_SCAN_BYTES (16 * KIB)
enum {
	TRIAL_FRAMES = 48,
	MAX_TRIALS = 64,
	MAX_TAIL_CALLS = 3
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
	struct call_before call = { 0 };
	if (space_read_code(space, address - MAX_CALL_BYTES, code, MAX_CALL_BYTES))
		call = x86_call_before(code);
	bool is_direct = call.direct && space_known_code(space, address + (uint64_t)call.offset);
	*target = is_direct ? address + (uint64_t)call.offset : 0;
	if (is_direct || call.indirect)
		return true;
	if (space_read_code(space, address, code, sizeof(code)) &&
	    x86_special_return(cursor_over(code, sizeof(code))) != RULE_NONE)
		return true;
	// A goroutine returns to the second byte of runtime.goexit. This is for a Go whose own
	// tables cannot be read.
	const struct mapping *mapping = space_known_code(space, address);
	return mapping && mapping->module->prepared &&
	       image_section(mapping->module->image, ".gopclntab") &&
	       cfi_rule(cfi_of(mapping->module, true), address - 1 - mapping->bias, true)->kind ==
		       RULE_OUTERMOST;
}

bool guess_is_return_address(struct space *space, uint64_t address)
{
	uint64_t target;
	return find_call(space, address, &target);
}

// Whether the function at `vaddr` of `module` can reach the callee by jumps: through a stub, by
// tail calls, or as its own cold part.
static bool may_jump_to(struct module *module, uint64_t vaddr, const struct walk *callee,
			int jumps_left)
{
	const struct rule *own = &callee->rule;
	if (module == callee->module &&
	    (own->function_end ? vaddr >= own->function_start && vaddr < own->function_end
			       : callee->vaddr - vaddr < 4 * KIB))
		return true;
	struct rule rule = *cfi_rule(cfi_of(module, true), vaddr, false);
	// Stubs share one unwind entry, and each is a jump through its slot.
	uint64_t end = rule.function_end ? rule.function_end : vaddr + 16, target;
	uint64_t start = rule.function_end ? rule.function_start : vaddr;
	for (uint64_t at = vaddr;
	     jumps_left && x86_next_exit(module->image, start, end, &at, &target); at++) {
		// A jump with the frame still in place is that of a switch.
		const struct rule *then = cfi_rule(cfi_of(module, true), at, false);
		bool has_frame = then->kind == RULE_PLAIN &&
				 (then->cfa_register != DWARF_SP || then->cfa_offset != 8);
		if (target ? may_jump_to(module, target, callee, jumps_left - 1) : !has_frame)
			return true;
	}
	return false;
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
	return !called.module->image ||
			       may_jump_to(called.module, called.vaddr, callee, MAX_TAIL_CALLS)
		       ? LINK_POSSIBLE
		       : LINK_WRONG;
}

// Whether the frame pointer lies as far above sp as the function's code puts it.
static bool frame_has_its_size(const struct walk *walk)
{
	if (walk->rule.kind != RULE_PLAIN || walk->rule.cfa_register != DWARF_FP)
		return true;
	struct frame_span span =
		cfi_frame_span(cfi_of(walk->module, true), walk->vaddr, walk->is_caller);
	uint64_t size = walk->regs.value[DWARF_FP] - walk->regs.value[DWARF_SP];
	return span.exact ? size == span.bytes : size >= span.bytes;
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
		if (!allow_recursion && walk.rule.function_end && walk.module == guessed->module &&
		    walk.rule.function_start == guessed->rule.function_start)
			return false;
		struct walk callee = walk;
		if (!frame_has_its_size(&walk) || !walk_step(&walk) ||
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

// Whether the frames from `walk` up include the one whose sp that is.
static bool passes_through(struct walk walk, uint64_t sp)
{
	walk.trial = true;
	// A signal frame can lead anywhere, so also in a circle.
	for (uint64_t from; (from = walk.regs.value[DWARF_SP]) < sp;)
		if (!walk_locate(&walk, true) || !walk.module || !walk_step(&walk) ||
		    walk.regs.value[DWARF_SP] <= from)
			return true;
	return walk.regs.value[DWARF_SP] == sp;
}

// In a frame of variable size, the first candidate that holds together wins. Only one that calls
// the function directly, and is not among its frames, can show it to be stale.
bool guess_frame_pointer(struct walk *walk)
{
	struct frame_span span =
		cfi_frame_span(cfi_of(walk->module, true), walk->vaddr, walk->is_caller);
	uint64_t first = walk->regs.value[DWARF_SP] + span.bytes, word;
	struct walk caller, best = { 0 }, fallback = { 0 };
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
		if (best.space && link != LINK_WRONG &&
		    passes_through(best, caller.regs.value[DWARF_SP]))
			break;
		if (expected ? guess_is_return_address(walk->space, word) &&
				       caller.regs.value[DWARF_PC] == word
			     : link == LINK_DIRECT && leads_on(caller, walk, true)) {
			best = caller;
			break;
		}
		if (link != LINK_POSSIBLE || best.space)
			continue;
		if (leads_on(caller, walk, false))
			best = caller;
		else if (!fallback.space && leads_on(caller, walk, true))
			fallback = caller;
	}
	if (best.space || fallback.space)
		*walk = best.space ? best : fallback;
	return best.space || fallback.space;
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
	struct walk best = { 0 };
	int trials = 0;
	for (uint64_t slot = sp; slot - sp < MAX_RETURN_SCAN_BYTES && trials < MAX_TRIALS &&
				 stack_copy_read(walk->stack, slot, &word);
	     slot += 8) {
		enum link link = check_link(walk, word);
		if (link == LINK_WRONG)
			continue;
		if (best.space && passes_through(best, slot + 8))
			break;
		trials++;
		struct walk caller = *walk;
		return_through(&caller, slot, word);
		// If the frame pointer is unknown, the word below may be the caller's.
		uint64_t saved;
		if (!regs_has(&walk->regs, DWARF_FP) && slot > sp &&
		    stack_copy_read(walk->stack, slot - 8, &saved) && saved - slot < MIB)
			regs_set(&caller.regs, DWARF_FP, saved);
		if ((best.space && link != LINK_DIRECT) || !leads_on(caller, walk, true))
			continue;
		best = caller;
		if (link == LINK_DIRECT)
			break;
	}
	if (best.space)
		*walk = best;
	return best.space;
}

bool guess_caller(struct walk *walk)
{
	// After a call through a bad pointer, the return address is on top of the stack.
	// And a function whose CFI leaves the frame pointer alone has not set one up.
	if (!walk->module ||
	    (walk->rule.kind == RULE_PLAIN && !walk->rule.from_code && !walk->rule.saved_at[0]))
		return scan_for_return(walk);
	return (regs_has(&walk->regs, DWARF_FP) &&
		follow_frame_pointer(walk, walk->regs.value[DWARF_FP])) ||
	       scan_for_return(walk);
}
