#include "symbolize/x86_64/frame.h"

#include "core/map.h"
#include "symbolize/x86_64/decode.h"

enum {
	MAX_INSTRUCTIONS = 20000,
	MAX_ENTRY_BYTES = 96
};

// An address, relative to what a register held where the walk began.
struct place {
	enum {
		NOWHERE,
		FROM_SP,
		FROM_FP
	} origin;
	int64_t offset;
	bool exact; // else it is at or below this
};

struct path {
	uint64_t vaddr;
	struct place sp, fp, r11;
	struct place fp_pushed; // where the first rbp was stored
	struct place fp_popped; // where rbp was last loaded from
};

struct search {
	const struct image *image;
	uint64_t low, high; // stay within these
	uint64_t goal;	    // an address, or 0 for any return
	bool goal_follows_call;
	struct path prologue; // the first path to have set up a frame pointer and reached a call or
			      // jump
};

static bool same_place(struct place a, struct place b)
{
	return a.origin != NOWHERE && a.origin == b.origin && a.offset == b.offset && a.exact &&
	       b.exact;
}

static struct place moved(struct place place, int64_t by)
{
	place.offset += by;
	return place;
}

static struct place *tracked(struct path *path, unsigned number)
{
	if (number == X86_SP)
		return &path->sp;
	if (number == X86_BP)
		return &path->fp;
	return number == X86_R11 ? &path->r11 : NULL;
}

static void assign(struct path *path, unsigned to, unsigned from, int64_t displacement)
{
	struct place *target = tracked(path, to), *source = tracked(path, from);
	if (target && source && source->origin != NOWHERE)
		*target = moved(*source, displacement);
	else if (to == X86_SP) // alloca, by way of another register
		path->sp.exact = false;
	else if (target)
		target->origin = NOWHERE;
}

static void pop_frame_pointer(struct path *path, struct place from)
{
	bool restores = same_place(from, path->fp_pushed);
	path->fp = (struct place){ restores ? FROM_FP : NOWHERE, 0, true };
	path->fp_popped = restores ? (struct place){ 0 } : from;
}

static void apply_arithmetic(struct path *path, const struct instruction *in)
{
	enum {
		ADD = 0,
		SUBTRACT = 5,
		COMPARE_ONLY = 7
	};
	struct place *target = in->in_memory ? NULL : tracked(path, in->base);
	unsigned operation = in->reg & 7;
	if (!target || operation == COMPARE_ONLY)
		return;
	if (operation == ADD || operation == SUBTRACT)
		target->offset += operation == ADD ? in->immediate : -in->immediate;
	else
		target->exact = false;
}

static void apply_move(struct path *path, const struct instruction *in)
{
	bool is_store = in->opcode == 0x89;
	struct place *base = tracked(path, in->base);
	struct place slot =
		base && !in->indexed ? moved(*base, in->displacement) : (struct place){ 0 };
	if (!in->in_memory)
		assign(path, is_store ? in->base : in->reg, is_store ? in->reg : in->base, 0);
	else if (in->reg == X86_BP && is_store && path->fp.origin == FROM_FP &&
		 !path->fp_pushed.origin)
		path->fp_pushed = slot;
	else if (in->reg == X86_BP && !is_store)
		pop_frame_pointer(path, slot);
	else if (!is_store)
		assign(path, in->reg, X86_NO_REGISTER, 0);
}

static void apply(struct path *path, const struct instruction *in)
{
	switch (in->opcode) {
	case 0x50 ... 0x57:
		path->sp.offset -= 8;
		if (in->base == X86_BP && path->fp.origin == FROM_FP && !path->fp_pushed.origin)
			path->fp_pushed = path->sp;
		break;
	case 0xc9: // leave
		path->sp = path->fp;
		pop_frame_pointer(path, path->sp);
		path->sp.offset += 8;
		break;
	case 0x58 ... 0x5f:
		if (in->base == X86_BP)
			pop_frame_pointer(path, path->sp);
		path->sp.offset += 8;
		break;
	case 0x68:
	case 0x6a:
	case 0x9c:
	case 0xff: // other pushes
		path->sp.offset -= in->opcode != 0xff || (in->reg & 7) == 6 ? 8 : 0;
		break;
	case 0x8f:
	case 0x9d: // other pops
		path->sp.offset += 8;
		break;
	case 0x81:
	case 0x83:
		apply_arithmetic(path, in);
		break;
	case 0x01:
	case 0x29: // add or sub of a register
		path->sp.exact &= in->in_memory || in->base != X86_SP;
		break;
	case 0x39:
	case 0x3b: // a stack probe loop runs until sp equals r11
		if (!in->in_memory && in->reg + in->base == X86_SP + X86_R11 &&
		    (in->reg == X86_SP || in->base == X86_SP))
			assign(path, X86_SP, X86_R11, 0);
		break;
	case 0x89:
	case 0x8b:
		apply_move(path, in);
		break;
	case 0x8d: // lea
		assign(path, in->reg, in->indexed ? X86_NO_REGISTER : in->base, in->displacement);
		break;
	default:
		break;
	}
}

// A jump through a fixed slot is a tail call by way of the GOT, so the frame is gone by then.
static bool leaves_function(const struct instruction *in)
{
	enum flow flow = x86_flow(in);
	return flow == FLOW_RETURN ||
	       (flow == FLOW_JUMP_INDIRECT && in->in_memory && in->base == X86_RIP);
}

static bool has_frame_pointer(const struct path *path)
{
	return path->fp.origin == FROM_SP && path->fp.exact;
}

// Searches from *path, and leaves there the state at the goal. Paths that pass a call are tried
// last: the call may never return, and then another function's code follows it.
static bool search_code(struct search *search, struct path *path)
{
	scoped_vec VEC(struct path) branches = { 0 }, after_calls = { 0 };
	scoped(map_fini) struct map seen = { 0 };
	vec_push(&branches, *path);
	for (size_t resumed = 0;
	     (branches.len || resumed < after_calls.len) && seen.len < MAX_INSTRUCTIONS;) {
		*path = branches.len ? branches.at[--branches.len] : after_calls.at[resumed++];
		if (path->vaddr == search->goal && !search->goal_follows_call)
			return true;
		bool fresh;
		map_number(&seen, path->vaddr, 0, &fresh);
		struct instruction in;
		if (!fresh || path->vaddr < search->low || path->vaddr >= search->high ||
		    !x86_decode(image_at_vaddr(search->image, path->vaddr), &in))
			continue;
		enum flow flow = x86_flow(&in);
		bool is_call = flow == FLOW_CALL || flow == FLOW_CALL_INDIRECT;
		if (search->goal
			    ? is_call && path->vaddr + in.length == search->goal
			    : leaves_function(&in) && path->sp.origin != NOWHERE && path->sp.exact)
			return true;
		if (flow != FLOW_NEXT && has_frame_pointer(path) && !search->prologue.vaddr)
			search->prologue = *path;
		apply(path, &in);
		path->vaddr += in.length;
		struct path taken = *path;
		taken.vaddr += (uint64_t)in.immediate;
		if (flow == FLOW_BRANCH || flow == FLOW_JUMP)
			vec_push(&branches, taken);
		if (flow == FLOW_BRANCH || flow == FLOW_NEXT)
			vec_push(&branches, *path);
		if (is_call)
			vec_push(&after_calls, *path);
	}
	return false;
}

static struct path path_from(uint64_t vaddr)
{
	return (struct path){ .vaddr = vaddr,
			      .sp = { FROM_SP, 0, true },
			      .fp = { FROM_FP, 0, true } };
}

static struct search search_within(const struct image *image, const struct rule *rule, uint64_t pc,
				   bool is_caller)
{
	return (struct search){ image, rule->function_start, rule->function_end, pc, is_caller,
				{ 0 } };
}

static bool set_rule(struct rule *rule, unsigned cfa_register, int64_t cfa_offset,
		     int64_t fp_saved_at)
{
	if (cfa_offset < 8 || cfa_offset > INT32_MAX || fp_saved_at > 0 || fp_saved_at < INT32_MIN)
		return false;
	rule->kind = RULE_PLAIN;
	rule->from_code = true;
	rule->cfa_register = (uint8_t)cfa_register;
	rule->cfa_offset = (int32_t)cfa_offset;
	rule->saved_at[0] = (int32_t)fp_saved_at;
	return true;
}

// At a function's start the CFA is sp + 8.
static bool rule_from_start(const struct image *image, uint64_t pc, bool is_caller,
			    struct rule *rule)
{
	struct search search = search_within(image, rule, pc, is_caller);
	struct path path = path_from(rule->function_start);
	if (!search_code(&search, &path))
		return false;
	int64_t fp_saved_at = path.fp_pushed.origin == FROM_SP && path.fp_pushed.exact
				      ? path.fp_pushed.offset - 8
				      : 0;
	if (path.sp.origin == FROM_SP && path.sp.exact)
		return set_rule(rule, DWARF_SP, 8 - path.sp.offset, fp_saved_at);
	return has_frame_pointer(&path) &&
	       set_rule(rule, DWARF_FP, 8 - path.fp.offset, fp_saved_at);
}

void x86_rule_from_code(const struct image *image, uint64_t pc, bool is_caller, struct rule *rule)
{
	if (rule->function_end && rule_from_start(image, pc, is_caller, rule))
		return;
	struct search search = { .image = image, .high = UINT64_MAX };
	struct path path = path_from(pc);
	if ((rule->function_end && pc >= rule->function_end) || !search_code(&search, &path))
		return;
	int64_t cfa_offset = path.sp.offset + 8;
	bool fp_saved = path.fp_popped.origin == path.sp.origin && path.fp_popped.exact;
	set_rule(rule, path.sp.origin == FROM_SP ? DWARF_SP : DWARF_FP, cfa_offset,
		 fp_saved ? path.fp_popped.offset - cfa_offset : 0);
}

struct frame_span x86_frame_span(const struct image *image, const struct rule *rule, uint64_t pc,
				 bool is_caller)
{
	struct search search = search_within(image, rule, pc, is_caller);
	struct path path = path_from(rule->function_start);
	// Behind a jump table pc cannot be reached, but the frame is at least what the prologue
	// made.
	bool reached = rule->function_end && search_code(&search, &path);
	// And a path through a loop that probes the stack is deeper than the frame need be.
	bool exact = reached && path.sp.exact;
	if (!exact)
		path = search.prologue;
	if (path.sp.origin != FROM_SP || path.fp.origin != FROM_SP ||
	    path.fp.offset < path.sp.offset)
		return (struct frame_span){ 0 };
	return (struct frame_span){ (uint64_t)(path.fp.offset - path.sp.offset), exact };
}

#define CODE_STARTS_WITH(code, literal)                                                            \
	((code).size >= sizeof(literal) - 1 &&                                                     \
	 memcmp((code).bytes, literal, sizeof(literal) - 1) == 0)

enum rule_kind x86_special_return(struct cursor code)
{
	// mov $15 (rt_sigreturn), %rax or %eax; syscall
	if (CODE_STARTS_WITH(code, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05") ||
	    CODE_STARTS_WITH(code, "\xb8\x0f\0\0\0\x0f\x05"))
		return RULE_SIGNAL;
	// glibc's __start_context: mov %rbx, %rsp; mov (%rsp), %rdi
	if (CODE_STARTS_WITH(code, "\x48\x89\xdc\x48\x8b\x3c\x24") ||
	    CODE_STARTS_WITH(code, "\xf3\x0f\x1e\xfa\x48\x89\xdc\x48\x8b\x3c\x24"))
		return RULE_OUTERMOST;
	return RULE_NONE;
}

bool x86_is_in_entry_code(const struct image *image, uint64_t vaddr)
{
	// musl's __clone, in the child: xor %ebp, %ebp; pop %rdi; call *%r9
	struct cursor clone = image_at_vaddr(image, vaddr - 5);
	if (CODE_STARTS_WITH(clone, "\x31\xed\x5f\x41\xff\xd1"))
		return true;
	uint64_t entry = image->header.e_entry;
	struct cursor code = image_at_vaddr(image, entry);
	struct instruction in;
	for (; code.offset < MAX_ENTRY_BYTES && x86_decode(code, &in); code.offset += in.length) {
		if (vaddr - (entry + code.offset) < in.length)
			return true;
		// musl's _start ends in a call, and the next function follows at once.
		bool calls_next =
			x86_flow(&in) == FLOW_CALL && in.immediate >= 0 && in.immediate < 16;
		if (calls_next || (x86_flow(&in) != FLOW_NEXT && x86_flow(&in) != FLOW_CALL))
			break;
	}
	return false;
}

bool x86_is_after_clone(const struct image *image, uint64_t vaddr)
{
	// syscall; test %rax, %rax; jl failed; je child; ret
	static const uint8_t starts[] = { 0, 2, 5, 7, 9 };
	for (size_t i = 0; i < sizeof(starts); i++) {
		struct cursor code = image_at_vaddr(image, vaddr - starts[i]);
		if (code.size >= 10 && CODE_STARTS_WITH(code, "\x0f\x05\x48\x85\xc0\x7c") &&
		    memcmp(code.bytes + 7, "\x74\x01\xc3", 3) == 0)
			return true;
	}
	return false;
}

bool x86_next_exit(const struct image *image, uint64_t start, uint64_t end, uint64_t *vaddr,
		   uint64_t *target)
{
	struct cursor code = image_at_vaddr(image, start);
	struct instruction in;
	for (code.offset = *vaddr - start;
	     code.offset < MIN(end - start, 16 * KIB) && x86_decode(code, &in);
	     code.offset += in.length) {
		enum flow flow = x86_flow(&in);
		*vaddr = start + code.offset + in.length - 1;
		*target = flow == FLOW_JUMP_INDIRECT ? 0 : *vaddr + 1 + (uint64_t)in.immediate;
		if ((flow == FLOW_JUMP_INDIRECT || flow == FLOW_JUMP || flow == FLOW_BRANCH) &&
		    (*target < start || *target >= end))
			return true;
	}
	return false;
}

bool x86_step_signal_frame(struct stack_copy *stack, struct regs *regs)
{
	// sp points at a ucontext, whose registers start at byte 40 in this order.
	static const uint8_t order[] = {
		DWARF_R8,  DWARF_R9,  DWARF_R10, DWARF_R11, DWARF_R12, DWARF_R13,
		DWARF_R14, DWARF_R15, DWARF_RDI, DWARF_RSI, DWARF_FP,  DWARF_RBX,
		DWARF_RDX, DWARF_RAX, DWARF_RCX, DWARF_SP,  DWARF_PC,
	};
	struct regs interrupted = { 0 };
	for (size_t i = 0; i < sizeof(order); i++) {
		uint64_t value;
		if (!stack_copy_read(stack, regs->value[DWARF_SP] + 40 + 8 * i, &value))
			return false;
		regs_set(&interrupted, order[i], value);
	}
	*regs = interrupted;
	return true;
}
