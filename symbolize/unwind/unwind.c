#include "symbolize/unwind/unwind.h"

#include "symbolize/elf/module_internal.h"
#include "symbolize/unwind/cfi.h"
#include "symbolize/unwind/unwind_internal.h"
#include "symbolize/x86_64/detour.h"
#include "symbolize/x86_64/trampoline.h"

// A stack that loops, as a corrupt one can, ends here.
enum {
	MAX_STEPS = 1 << 20,
	MAX_SIGNAL_FRAMES = 256
};

const char *marker_name(enum marker marker)
{
	static const char *const names[] = {
		[MARKER_UNKNOWN_CODE] = "[unknown code]",
		[MARKER_SIGNAL] = "[signal handler called]",
		[MARKER_CUT] = "[frames cut]",
		[MARKER_NOT_STOPPED] = "[running, not stopped]",
		[MARKER_TRANSFER] = "[in a transfer, not stopped]",
		[MARKER_YOUNG] = "[just forked, not stopped]",
		[MARKER_UNREADABLE] = "[unreadable]",
		[MARKER_KERNEL] = "[kernel]",
		[MARKER_EXITING] = "[exiting]",
		[MARKER_BETWEEN_SAMPLES] = "[between samples]",
		[MARKER_TOO_SHORT] = "[threads too short to sample]",
	};
	return names[marker];
}

bool walk_locate(struct walk *walk, bool wait)
{
	uint64_t address = walk->regs.value[DWARF_PC] - walk->is_caller;
	const struct mapping *mapping = walk->trial ? space_known_code(walk->space, address)
						    : space_code(walk->space, address);
	walk->module = mapping ? mapping->module : NULL;
	walk->bias = mapping ? mapping->bias : 0;
	walk->vaddr = address - walk->bias;
	if (!mapping || !walk->module->image) {
		walk->rule = (struct rule){ .kind = RULE_NONE };
		return true;
	}
	struct cfi *cfi = cfi_of(walk->module, wait);
	if (!cfi)
		return false;
	walk->rule = *cfi_rule(cfi, walk->vaddr, walk->is_caller);
	if (walk->rule.after_clone && regs_has(&walk->regs, DWARF_RAX) &&
	    !walk->regs.value[DWARF_RAX])
		walk->rule.kind = RULE_OUTERMOST;
	return true;
}

static bool step_plain(struct walk *walk)
{
	const struct rule *rule = &walk->rule;
	struct regs *regs = &walk->regs;
	uint64_t cfa = regs->value[rule->cfa_register] + (uint64_t)rule->cfa_offset, pc;
	if (!regs_has(regs, rule->cfa_register) || cfa <= regs->value[DWARF_SP] ||
	    !stack_copy_read(walk->stack, cfa - 8, &pc) ||
	    (rule->from_code && !guess_is_return_address(walk->space, pc)))
		return false;
	// The code analysis follows only the frame pointer.
	regs->known &= rule->from_code ? 1U << DWARF_FP : CALLEE_SAVED_MASK;
	for (size_t i = 0; i < CALLEE_SAVED_COUNT; i++) {
		uint64_t value, slot = cfa + (uint64_t)rule->saved_at[i];
		// In an epilogue the CFI still names slots that have been popped, and perf_event
		// does not copy below sp.
		if (!rule->saved_at[i] ||
		    (slot < regs->value[DWARF_SP] && slot < walk->stack->ranges[0].base))
			continue;
		regs->known &= ~(1U << callee_saved[i]);
		if (stack_copy_read(walk->stack, slot, &value))
			regs_set(regs, callee_saved[i], value);
	}
	regs_set(regs, DWARF_SP, cfa);
	regs_set(regs, DWARF_PC, pc);
	return true;
}

bool walk_step(struct walk *walk)
{
	bool interrupted = walk->rule.kind == RULE_SIGNAL || walk->rule.interrupts, stepped = false;
	if (walk->rule.kind == RULE_PLAIN) {
		stepped = step_plain(walk);
	} else if (walk->rule.kind == RULE_SIGNAL) {
		stepped = x86_step_signal_frame(walk->stack, &walk->regs);
	} else if (walk->rule.kind == RULE_GENERAL) {
		struct regs regs = walk->regs;
		stepped = cfi_step_general(cfi_of(walk->module, true), walk->vaddr, walk->stack,
					   &regs, &interrupted) &&
			  (regs.value[DWARF_SP] != walk->regs.value[DWARF_SP] ||
			   regs.value[DWARF_PC] != walk->regs.value[DWARF_PC]);
		if (stepped)
			walk->regs = regs;
	}
	if (stepped)
		walk->is_caller = !interrupted;
	return stepped;
}

bool walk_lacks_frame_pointer(const struct walk *walk)
{
	return !regs_has(&walk->regs, DWARF_FP) &&
	       (walk->rule.kind == RULE_GENERAL ||
		(walk->rule.kind == RULE_PLAIN && walk->rule.cfa_register == DWARF_FP));
}

// Keeps the innermost half of MAX_FRAMES, a marker, and the latest frames, up to twice the limit.
static void cut_middle(struct backtrace *backtrace)
{
	enum {
		HALF = MAX_FRAMES / 2
	};
	struct frame *frames = backtrace->frames.at;
	frames[HALF] = (struct frame){ .address = MARKER_CUT };
	memmove(frames + HALF + 1, frames + backtrace->frames.len - HALF, HALF * sizeof(*frames));
	backtrace->frames.len = MAX_FRAMES + 1;
	backtrace->quality = UNWIND_TRUNCATED;
}

void backtrace_add(struct backtrace *backtrace, struct frame frame)
{
	if (backtrace->frames.len == 2 * (size_t)MAX_FRAMES)
		cut_middle(backtrace);
	vec_push(&backtrace->frames, frame);
}

// Moves to the caller by the best means, and returns how sure that step is.
static enum unwind_quality advance(struct walk *walk, struct backtrace *out)
{
	bool by_cfi = !walk->rule.from_code;
	if (walk_step(walk))
		return by_cfi ? UNWIND_COMPLETE : UNWIND_INFERRED;
	out->lacked_frame_pointer |=
		!regs_has(&walk->regs, DWARF_FP) || !regs_has(&walk->regs, walk->rule.cfa_register);
	if (walk_lacks_frame_pointer(walk) && guess_frame_pointer(walk))
		return UNWIND_INFERRED;
	// Where CFI leads off the stack, a guess would only hide that the stack is damaged.
	bool cfi_failed = by_cfi && walk->rule.kind != RULE_NONE &&
			  regs_has(&walk->regs, walk->rule.cfa_register) &&
			  !walk_lacks_frame_pointer(walk);
	return !cfi_failed && guess_caller(walk) ? UNWIND_INFERRED : UNWIND_TRUNCATED;
}

// A region is mapped by itself, or is a rewritten file's last segment.
static bool may_be_region(const struct mapping *mapping)
{
	if (!mapping->module->image)
		return !mapping->writable;
	struct cursor start =
		image_at_vaddr(mapping->module->image, mapping->start - mapping->bias);
	return cursor_unsigned(&start, 8) == REGION_MAGIC;
}

static size_t read_from_file(void *context, uint64_t address, void *buffer, size_t size)
{
	const struct mapping *mapping = context;
	struct cursor bytes = image_at_vaddr(mapping->module->image, address - mapping->bias);
	size = MIN(size, bytes.size);
	if (size)
		memcpy(buffer, bytes.bytes, size);
	return size;
}

// psamp's own code in the target is no frame of the program's. Returns whether it left a region.
static bool leave_own_code(struct space *space, struct stack_copy *stack, struct regs *regs)
{
	const struct memory_reader *memory = &space->source.memory;
	if (detour_contains(memory, regs->value[DWARF_PC]))
		detour_step_out(stack, regs);
	const struct mapping *mapping = space_code(space, regs->value[DWARF_PC]);
	struct memory_reader file = { read_from_file, (void *)mapping };
	return mapping && may_be_region(mapping) &&
	       trampoline_step_out(mapping->module->image ? &file : memory, mapping->start, stack,
				   regs);
}

static enum guidance ask_guide(const struct unwind_request *request, struct crossing crossing,
			       struct walk *walk, struct backtrace *out)
{
	if (!request->guide.cross)
		return GUIDANCE_NONE;
	crossing.stack = walk->stack;
	crossing.backtrace = out;
	crossing.regs = walk->regs;
	crossing.is_caller = walk->is_caller;
	enum guidance guidance = request->guide.cross(&crossing, request->guide.context);
	if (guidance == GUIDANCE_GO_ON)
		*walk = (struct walk){ walk->space, walk->stack, crossing.regs,
				       .is_caller = crossing.is_caller };
	return guidance;
}

// Adds the current frame and moves on.
static enum guidance pass_frame(const struct unwind_request *request, struct walk *walk,
				struct backtrace *out)
{
	struct frame frame = { walk->module, walk->vaddr + walk->rule.starts_here,
			       out->outermost_sp = walk->regs.value[DWARF_SP] };
	if (walk->rule.kind == RULE_SIGNAL || !walk->module)
		frame = (struct frame){ NULL, walk->module ? MARKER_SIGNAL : MARKER_UNKNOWN_CODE,
					frame.sp };
	struct crossing crossing = { walk->rule.may_switch ? CROSSING_SWITCH : CROSSING_JIT,
				     .frame = frame };
	enum guidance guidance =
		walk->rule.may_switch || (walk->module && module_is_jit(walk->module))
			? ask_guide(request, crossing, walk, out)
			: GUIDANCE_NONE;
	if (guidance)
		return guidance;
	backtrace_add(out, frame);
	if (walk->rule.kind == RULE_OUTERMOST)
		return GUIDANCE_END;
	enum unwind_quality step = advance(walk, out);
	out->quality = MIN(out->quality, step == UNWIND_TRUNCATED ? UNWIND_INFERRED : step);
	return step == UNWIND_TRUNCATED ? GUIDANCE_NONE : GUIDANCE_GO_ON;
}

static bool walk_by_rules(const struct unwind_request *request, struct backtrace *out)
{
	struct walk walk = { .space = request->space,
			     .stack = request->stack,
			     .regs = *request->regs };
	for (int steps = 0, signals = 0; steps < MAX_STEPS && signals < MAX_SIGNAL_FRAMES;
	     steps++) {
		if (!walk.is_caller && leave_own_code(walk.space, walk.stack, &walk.regs) && !steps)
			out->program_regs = walk.regs;
		bool was_in_file = walk.module && walk.module->image;
		if (!walk_locate(&walk, request->wait))
			return false;
		// The stub calls an MPI library, to learn a datatype's size.
		if (walk.is_caller && was_in_file && walk.module && !walk.module->image &&
		    leave_own_code(walk.space, walk.stack, &walk.regs)) {
			walk.is_caller = false;
			continue;
		}
		signals += walk.rule.kind == RULE_SIGNAL;
		enum guidance next = walk.module || !walk.is_caller
					     ? pass_frame(request, &walk, out)
					     : GUIDANCE_NONE;
		next = next
			       ?: ask_guide(request, (struct crossing){ .reason = CROSSING_LOST },
					    &walk, out);
		if (next == GUIDANCE_END)
			return true;
		if (!next)
			break;
	}
	out->quality = UNWIND_TRUNCATED;
	return true;
}

bool unwind(const struct unwind_request *request, struct backtrace *out)
{
	out->frames.len = 0;
	out->quality = UNWIND_COMPLETE;
	out->lacked_frame_pointer = false;
	out->program_regs.known = 0;
	out->outermost_sp = request->regs->value[DWARF_SP];
	space_begin_walk(request->space);
	if (request->unwinder == UNWINDER_LIBUNWIND) {
		struct regs regs = *request->regs;
		struct unwind_request from_program = *request;
		if (leave_own_code(request->space, request->stack, &regs))
			out->program_regs = regs;
		from_program.regs = &regs;
		libunwind_walk(&from_program, out);
	} else if (!walk_by_rules(request, out)) {
		out->frames.len = 0;
		return false;
	}
	if (out->frames.len > MAX_FRAMES)
		cut_middle(out);
	return true;
}

void unwind_again(struct space *space, const struct regs *regs, const struct backtrace *backtrace,
		  size_t count, struct frame_states *out)
{
	struct stack_copy stack;
	stack_copy_init(&stack, (struct stack_range[2]){ 0 }, space->source.memory);
	unwind_again_in(space, &stack, regs, backtrace, count, out);
}

void unwind_again_in(struct space *space, struct stack_copy *stack, const struct regs *regs,
		     const struct backtrace *backtrace, size_t count, struct frame_states *out)
{
	out->len = 0;
	vec_extend(out, count);
	count = MIN(count, backtrace->frames.len);
	// As a trial, it leaves the list of mappings alone.
	struct walk walk = { space, stack, *regs, .trial = true };
	for (size_t depth = 0; depth < count && regs_has(regs, DWARF_SP); depth++) {
		const struct frame *frame = &backtrace->frames.at[depth];
		if (frame_source_site(frame))
			continue;
		if (!walk_locate(&walk, true) || frame->sp != walk.regs.value[DWARF_SP] ||
		    (frame->module && frame->module != walk.module))
			return;
		out->at[depth] = (struct frame_state){ walk.regs, .bias = walk.bias };
		if (walk.rule.kind == RULE_OUTERMOST ||
		    advance(&walk, &(struct backtrace){ 0 }) == UNWIND_TRUNCATED)
			return;
		out->at[depth].cfa = walk.regs.value[DWARF_SP];
	}
}
