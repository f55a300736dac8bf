#include "symbolize/runtimes/jvm/stacks.h"

#include "symbolize/runtimes/jvm/code.h"
#include "symbolize/runtimes/jvm/threads.h"
#include "symbolize/x86_64/decode.h"

// From the frame pointer of an interpreted frame, and of the stub by which native code calls Java.
enum {
	SENDER_SP = -8,
	METHOD = -24,
	BYTECODE = -64,
	ENTRY_WRAPPER = -48,
	ENTRY_RBX = -56, // r12 to r15 follow, downwards
};

enum {
	MAX_JAVA_FRAMES = 1 << 17,
	SEARCHED_WORDS = 48,
	MAX_EDGE_BYTES = 96, // of a prologue or an epilogue, as far as it is read
};

struct position {
	uint64_t pc, sp, fp;
};

// Where Java's code was left: by the thread, and by whoever called the last frames that were
// walked.
struct anchors {
	uint64_t serial; // of the copy that they are for
	bool is_read, is_late;
	struct position thread, outer;
	uint64_t entry_fp;
};

static const struct part anchors_part = { .size = sizeof(struct anchors) };

struct walk {
	struct jvm *jvm;
	struct crossing *crossing;
	struct code_range interpreter;
	uint64_t entry_return;
	struct position at;
	VEC(struct frame) frames;
};

static struct position read_anchor(struct jvm *jvm, uint64_t anchor)
{
	const struct jvm_layout *at = &jvm->at;
	uint64_t words[3] = { 0 };
	memory_read(jvm->cache.memory, anchor, words, sizeof(words));
	return (struct position){ words[at->anchor_pc / 8 % 3], words[at->anchor_sp / 8 % 3],
				  words[at->anchor_fp / 8 % 3] };
}

static void copy_anchor(struct thread_view *thread, struct thread_copy *copy)
{
	uint64_t record = jvm_module(thread->process) ? jvm_known_thread(thread) : 0;
	struct jvm *jvm = record ? jvm_of(thread->process, false) : NULL;
	if (jvm)
		*(struct anchors *)part_of(&copy->parts, &anchors_part) = (struct anchors){
			copy->serial, true,
			.thread = read_anchor(jvm, record + (uint64_t)jvm->at.thread_anchor)
		};
}

static void prepare(struct thread_view *thread, struct thread_copy *copy)
{
	if (jvm_module(thread->process))
		part_of(&copy->parts, &anchors_part);
}

static struct anchors *anchors_of(struct jvm *jvm, struct thread_view *thread,
				  struct thread_copy *copy, bool runs_java)
{
	struct anchors *anchors = part_of(&copy->parts, &anchors_part);
	if (anchors->serial != copy->serial)
		*anchors = (struct anchors){ .serial = copy->serial };
	uint64_t record = jvm_thread_of(jvm, thread, runs_java);
	if (anchors->is_read || !copy->is_asleep || !record)
		return anchors;
	anchors->thread = read_anchor(jvm, record + (uint64_t)jvm->at.thread_anchor);
	anchors->is_read = anchors->is_late = true;
	return anchors;
}

static uint64_t stack_word(const struct walk *walk, uint64_t base, int64_t offset)
{
	uint64_t word = 0, address = base + (uint64_t)offset,
		 sp = walk->crossing->regs.value[DWARF_SP];
	// A register that is no frame pointer must not cost a read of the live process.
	bool is_near = address + RED_ZONE_BYTES - sp < 1024 * MIB && address % 8 == 0;
	return is_near && stack_copy_read(walk->crossing->stack, address, &word) ? word : 0;
}

static void add_site(struct walk *walk, const struct source_site *site)
{
	vec_push(&walk->frames, { NULL, (uintptr_t)site, walk->at.sp });
}

static bool is_in(struct code_range range, uint64_t address)
{
	return address >= range.start && address < range.end;
}

// Each of these adds a frame's sites and moves to its caller, or returns false.

// While it runs, its place is in a register.
static bool pass_interpreted(struct walk *walk, bool is_running)
{
	uint64_t fp = walk->at.fp, method = fp >= walk->at.sp ? stack_word(walk, fp, METHOD) : 0,
		 place = walk->crossing->regs.value[DWARF_R13];
	struct code_range code = jvm_bytecodes(walk->jvm, method);
	if (!is_running || !is_in(code, place))
		place = stack_word(walk, fp, BYTECODE);
	const struct source_site *site =
		is_in(code, place) || code.start == code.end
			? jvm_site(walk->jvm, method,
				   is_in(code, place) ? (int)(place - code.start) : -1)
			: NULL;
	if (!site)
		return false;
	add_site(walk, site);
	walk->at = (struct position){ stack_word(walk, fp, 8), stack_word(walk, fp, SENDER_SP),
				      stack_word(walk, fp, 0) };
	return walk->at.sp > fp;
}

static void return_by_size(struct walk *walk, uint64_t bytes, bool has_saved_fp)
{
	uint64_t sp = walk->at.sp + bytes;
	walk->at = (struct position){ stack_word(walk, sp, -8), sp,
				      has_saved_fp ? stack_word(walk, sp, -16) : walk->at.fp };
}

// The address of a method that has been thrown away leads to a handler, and its own is kept aside.
static bool pass_caller(struct walk *walk, bool may_be_inexact)
{
	struct jvm *jvm = walk->jvm;
	const struct java_code *code = jvm_code_at(jvm, walk->at.pc, true);
	if (!code || !code->frame_bytes)
		return false;
	if (code->is_method && !code->is_exact && !may_be_inexact) {
		uint64_t blob = code->blob;
		int64_t offset = (int32_t)jvm_number(jvm, blob, jvm->at.compiled_original_pc, 4);
		code = jvm_code_at(jvm, stack_word(walk, walk->at.sp, offset), true);
		if (!code || code->blob != blob || !code->is_exact)
			return false;
	}
	for (size_t i = 0; code->is_method && i < code->site_count; i++)
		add_site(walk, code->sites[i]);
	return_by_size(walk, code->frame_bytes, true);
	return true;
}

static bool adjusts_sp(const struct instruction *instruction, unsigned extension)
{
	return (instruction->opcode == 0x81 || instruction->opcode == 0x83) &&
	       !instruction->in_memory && instruction->base == X86_SP &&
	       (instruction->reg & 7) == extension;
}

struct edge {
	uint64_t bytes; // from sp to its caller's
	bool has_saved_fp;
};

// What the prologue has yet to do is not in the frame.
static struct edge in_prologue(const struct java_code *code, struct cursor rest)
{
	struct edge edge = { code->frame_bytes, true };
	for (struct instruction each; x86_decode(rest, &each); rest.offset += each.length) {
		bool pushes = each.opcode == 0x55 && each.base == X86_BP;
		edge.bytes -= pushes ? 8 : adjusts_sp(&each, 5) ? (uint64_t)each.immediate : 0;
		edge.has_saved_fp &= !pushes && !(each.opcode == 0x89 && each.reg == X86_BP &&
						  each.in_memory && each.base == X86_SP);
	}
	return edge;
}

// Once an epilogue has moved sp, only the frame pointer, a poll and the return are left.
static struct edge in_body(const struct java_code *code, struct cursor rest)
{
	struct edge edge = { 8, false };
	for (struct instruction each; x86_decode(rest, &each); rest.offset += each.length) {
		enum flow flow = x86_flow(&each);
		bool polls = flow == FLOW_BRANCH || each.opcode == 0x85 ||
			     (each.in_memory && each.base == 15 &&
			      (each.opcode == 0x3b || each.opcode == 0x8b || each.opcode == 0x81 ||
			       each.opcode == 0x83));
		if (flow == FLOW_RETURN)
			return edge;
		if (each.opcode == 0x5d && !edge.has_saved_fp)
			edge = (struct edge){ 16, true };
		else if (!polls)
			break;
	}
	return (struct edge){ code->frame_bytes, true };
}

static bool pass_running(struct walk *walk, const struct java_code *code)
{
	uint8_t bytes[MAX_EDGE_BYTES];
	bool is_early = walk->at.pc < code->complete;
	size_t size = is_early ? MIN(code->complete - walk->at.pc, sizeof(bytes)) : sizeof(bytes);
	if (!code->frame_bytes || !cached_read(&walk->jvm->cache, walk->at.pc, bytes, size))
		return false;
	struct edge edge = (is_early ? in_prologue : in_body)(code, cursor_over(bytes, size));
	if (edge.bytes - 8 >= code->frame_bytes)
		return false;
	// A frame that is being left is no longer in what it had inlined.
	for (size_t i = edge.bytes < code->frame_bytes ? code->site_count - 1 : 0;
	     i < code->site_count; i++)
		add_site(walk, code->sites[i]);
	return_by_size(walk, edge.bytes, edge.has_saved_fp);
	return true;
}

// Whether the frames lead to where native code has called Java.
static bool pass_callers(struct walk *walk, bool may_be_inexact)
{
	for (; walk->at.pc != walk->entry_return; may_be_inexact = false)
		if (walk->frames.len >= MAX_JAVA_FRAMES ||
		    !(is_in(walk->interpreter, walk->at.pc) ? pass_interpreted(walk, false)
							    : pass_caller(walk, may_be_inexact)))
			return false;
	uint64_t caller = stack_word(walk, walk->at.fp, 8);
	const struct mapping *code = space_known_code(walk->jvm->process->space, caller);
	return walk->at.fp >= walk->at.sp && code && code->module == jvm_module(walk->jvm->process);
}

static struct position position_of(const struct regs *regs)
{
	return (struct position){ regs->value[DWARF_PC], regs->value[DWARF_SP],
				  regs_has(regs, DWARF_FP) ? regs->value[DWARF_FP] : 0 };
}

static bool walk_from_anchor(struct walk *walk, struct position anchor)
{
	walk->frames.len = 0;
	walk->at = anchor;
	walk->at.pc = anchor.pc ?: stack_word(walk, anchor.sp, -8);
	return anchor.sp >= walk->crossing->regs.value[DWARF_SP] &&
	       (pass_callers(walk, false) ||
		(!walk->frames.len && walk->at.sp == anchor.sp && pass_callers(walk, true)));
}

static bool walk_from_registers(struct walk *walk)
{
	const struct crossing *crossing = walk->crossing;
	walk->frames.len = 0;
	walk->at = position_of(&crossing->regs);
	if (crossing->is_caller)
		return pass_callers(walk, true);
	if (is_in(walk->interpreter, walk->at.pc))
		return pass_interpreted(walk, regs_has(&crossing->regs, DWARF_R13)) &&
		       pass_callers(walk, false);
	const struct java_code *code = jvm_code_at(walk->jvm, walk->at.pc, false);
	return code && code->is_method && pass_running(walk, code) && pass_callers(walk, false);
}

// A stub has no frame, or one of its own making. So each way to its caller is tried, and the first
// is taken from which every frame is a call that the compiler has noted.
static bool walk_by_trial(struct walk *walk)
{
	struct position from = position_of(&walk->crossing->regs);
	const struct java_code *code =
		is_in(walk->interpreter, from.pc)
			? NULL
			: jvm_code_at(walk->jvm, from.pc, walk->crossing->is_caller);
	for (int64_t trial = 0; trial < 2 * (int64_t)SEARCHED_WORDS; trial++) {
		// The top of the stack; the frame pointer; then each word, with each frame pointer.
		uint64_t slot = trial == 1 ? from.fp + 8 : from.sp + 8 * (uint64_t)(trial / 2);
		bool has_saved_fp = trial % 2;
		walk->frames.len = 0;
		walk->at = from;
		if (code)
			add_site(walk, code->sites[code->site_count - 1]);
		return_by_size(walk, slot + 8 - from.sp, has_saved_fp);
		if (walk->at.pc && pass_callers(walk, trial == 1))
			return true;
	}
	return false;
}

static enum guidance leave_java(struct walk *walk, struct anchors *anchors)
{
	struct regs *regs = &walk->crossing->regs;
	uint64_t fp = walk->at.fp;
	struct regs caller = { 0 };
	regs_set(&caller, DWARF_PC, stack_word(walk, fp, 8));
	regs_set(&caller, DWARF_SP, fp + 16);
	regs_set(&caller, DWARF_FP, stack_word(walk, fp, 0));
	for (size_t i = 1; i < CALLEE_SAVED_COUNT; i++)
		regs_set(&caller, callee_saved[i],
			 stack_word(walk, fp, ENTRY_RBX - 8 * ((int64_t)i - 1)));
	const struct jvm_layout *at = &walk->jvm->at;
	uint64_t anchor = stack_word(walk, fp, ENTRY_WRAPPER) + (uint64_t)at->wrapper_anchor;
	anchors->outer = (struct position){ stack_word(walk, anchor, at->anchor_pc),
					    stack_word(walk, anchor, at->anchor_sp),
					    stack_word(walk, anchor, at->anchor_fp) };
	anchors->entry_fp = fp;
	*regs = caller;
	walk->crossing->is_caller = true;
	return GUIDANCE_GO_ON;
}

// UNWIND_TRUNCATED leaves the frames of the first way that it tried.
static enum unwind_quality walk_java(struct walk *walk, struct position anchor)
{
	if (walk_from_anchor(walk, anchor))
		return walk->crossing->reason == CROSSING_LOST ? UNWIND_INFERRED : UNWIND_COMPLETE;
	if (walk->crossing->reason == CROSSING_LOST)
		return UNWIND_TRUNCATED;
	bool has_anchor = walk->frames.len;
	if (!has_anchor && walk_from_registers(walk))
		return UNWIND_COMPLETE;
	if (!has_anchor && walk_by_trial(walk))
		return UNWIND_INFERRED;
	if (!has_anchor)
		walk_from_registers(walk);
	return UNWIND_TRUNCATED;
}

static enum guidance cross(struct thread_view *thread, struct thread_copy *copy,
			   struct crossing *crossing)
{
	bool is_jit = crossing->reason == CROSSING_JIT;
	struct jvm *jvm =
		crossing->reason == CROSSING_SWITCH ? NULL : jvm_of(thread->process, is_jit);
	uint64_t pc = crossing->regs.value[DWARF_PC], sp = crossing->regs.value[DWARF_SP];
	if (!jvm || (is_jit && !jvm_code_at(jvm, pc, crossing->is_caller)))
		return GUIDANCE_NONE;
	uint64_t stubs = jvm_variable(jvm, jvm->at.interpreter, 8),
		 start = jvm_word(jvm, stubs, jvm->at.stubs_start);
	struct walk walk = { jvm,
			     crossing,
			     { start, start + jvm_number(jvm, stubs, jvm->at.stubs_bytes, 4) },
			     .entry_return = jvm_variable(jvm, jvm->at.entry_return, 8) };
	struct anchors *anchors = anchors_of(jvm, thread, copy, is_jit);
	enum unwind_quality quality =
		walk_java(&walk, anchors->entry_fp && sp > anchors->entry_fp ? anchors->outer
									     : anchors->thread);
	vec_each(frame, &walk.frames)
		backtrace_add(crossing->backtrace, *frame);
	bool has_frames = walk.frames.len;
	vec_fini(&walk.frames);
	if (quality == UNWIND_TRUNCATED && !has_frames && !is_jit)
		return GUIDANCE_NONE;
	if (quality == UNWIND_TRUNCATED && !has_frames)
		backtrace_add(crossing->backtrace, crossing->frame);
	crossing->backtrace->quality = MIN(crossing->backtrace->quality, quality);
	return quality == UNWIND_TRUNCATED ? GUIDANCE_END : leave_java(&walk, anchors);
}

static bool was_read_late(struct thread_view *thread, struct thread_copy *copy,
			  struct backtrace *backtrace)
{
	const struct anchors *anchors =
		jvm_module(thread->process) ? part_of(&copy->parts, &anchors_part) : NULL;
	return anchors && anchors->serial == copy->serial && anchors->is_late;
}

const struct frame_reader jvm_frames = { prepare, copy_anchor, .cross = cross,
					 .add = was_read_late };
