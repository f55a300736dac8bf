#include "instrument/ops.h"

enum {
	X86_R14 = 14, // Go's pointer to the goroutine
	MAX_PIECE_BYTES = 1 << 24,
};

static bool is_filler(const struct instruction *step)
{
	return step->opcode == 0xcc || step->opcode == 0x0f1f ||
	       (step->opcode == 0x90 && !step->repeat && !step->base);
}

static bool is_xbegin(const struct instruction *step)
{
	return step->opcode == 0xc7 && (step->reg & 7) == 7;
}

// The kernel and debuggers look at where a system call or a trap is. loop and jrcxz have no long
// form. A call through the stack would need another operand.
static bool works_only_in_place(const struct instruction *step, enum manners manners)
{
	enum flow flow = x86_flow(step);
	bool is_go = manners == MANNERS_OF_GO;
	bool divides = (step->opcode | 1) == 0xf7 && (step->reg & 7) >= 6;
	bool may_fault = divides || (step->in_memory && step->opcode != 0x8d && !is_filler(step) &&
				     step->base != X86_SP && step->base != X86_RIP &&
				     !(is_go && step->base == X86_R14));
	return flow == FLOW_TRAP || step->opcode == 0x0f05 || step->opcode == 0x0f34 ||
	       step->opcode == 0xcd || step->opcode == 0x0fb9 || is_xbegin(step) ||
	       (step->opcode >= 0xe0 && step->opcode <= 0xe3) ||
	       (step->opcode == 0xff && ((step->reg & 7) == 3 || (step->reg & 7) == 5)) ||
	       (flow == FLOW_CALL_INDIRECT && step->base == X86_SP) || (manners && may_fault) ||
	       (is_go && (flow == FLOW_CALL || flow == FLOW_CALL_INDIRECT));
}

static void note_mention(struct ops *ops, uint64_t address, bool reads)
{
	if (!ops_contain(ops, address))
		vec_push(&ops->mentions, address);
	else if (reads)
		ops->holds_data = true;
	else if (address != ops->start)
		vec_push(&ops->labels, address);
}

static void note_mentions(struct ops *ops, const struct image *image,
			  const struct instruction *step, uint64_t next)
{
	bool is_from_rip = step->in_memory && step->base == X86_RIP;
	uint64_t address = (uint64_t)step->displacement + (is_from_rip ? next : 0);
	if (is_from_rip && (step->opcode == 0x8d || ops_contain(ops, address)))
		note_mention(ops, address, step->opcode != 0x8d);
	if (is_xbegin(step))
		note_mention(ops, next + (uint64_t)step->immediate, false);
	if (image->header.e_type != ET_EXEC || is_from_rip)
		return;
	if (step->in_memory && address >= image->low_vaddr && address < image->high_vaddr)
		note_mention(ops, address, false);
	bool is_load = (step->opcode >= 0xb8 && step->opcode <= 0xbf) || step->opcode == 0xc7 ||
		       step->opcode == 0x05 || (step->opcode == 0x81 && !(step->reg & 7));
	if (is_load && (uint64_t)step->immediate >= image->low_vaddr &&
	    (uint64_t)step->immediate < image->high_vaddr)
		note_mention(ops, (uint64_t)step->immediate, false);
}

static struct op op_of(const struct instruction *step, uint64_t vaddr, enum manners manners)
{
	struct op op = { .vaddr = vaddr,
			 .length = step->length,
			 .flow = (uint8_t)x86_flow(step),
			 .is_filler = is_filler(step),
			 .is_fixed = works_only_in_place(step, manners),
			 // endbr64 says that an indirect jump may come.
			 .is_pinned = step->opcode == 0x0f1e && step->repeat };
	op.falls = op.flow != FLOW_JUMP && op.flow != FLOW_JUMP_INDIRECT &&
		   op.flow != FLOW_RETURN && step->opcode != 0x0f0b;
	if (op_is_direct_jump(&op) || op.flow == FLOW_CALL)
		op.target = vaddr + step->length + (uint64_t)step->immediate;
	else if (op.flow == FLOW_JUMP_INDIRECT && step->in_memory && step->base == X86_RIP)
		op.target = vaddr + step->length + (uint64_t)step->displacement;
	return op;
}

static struct op *op_around(const struct ops *ops, uint64_t vaddr)
{
	size_t count = vec_count_up_to(&ops->list, vaddr);
	struct op *op = count ? &ops->list.at[count - 1] : NULL;
	return op && vaddr - op->vaddr < op->length ? op : NULL;
}

// A retpoline calls over a pause, and then returns to an address that it has computed.
static bool is_retpoline(const struct image *image, uint64_t vaddr)
{
	const uint8_t *bytes = cursor_take((struct cursor[]){ image_at_vaddr(image, vaddr) }, 7);
	return bytes && bytes[0] == 0xe8 && bytes[5] == 0xf3 && bytes[6] == 0x90;
}

// A jump into an instruction shows that the bytes before are data, unless it only skips a lock
// prefix. So does a first jump over bytes that nothing leads to.
static void check_jumps(struct ops *ops, const struct image *image)
{
	const struct op *first = ops->list.at;
	bool skips_data = first->flow == FLOW_JUMP && ops->list.len > 1 && !first[1].is_filler;
	vec_each(op, &ops->list) {
		ops->has_computed_jump |=
			(op->flow == FLOW_CALL || op_is_direct_jump(op)) &&
			is_retpoline(image, op->flow == FLOW_CALL ? op->vaddr : op->target);
		const struct op *to = op_is_direct_jump(op) ? op_around(ops, op->target) : NULL;
		skips_data &= to != first + 1;
		if (to && to->vaddr != op->target)
			ops->holds_data |= op->target != to->vaddr + 1 ||
					   *image_at_vaddr(image, to->vaddr).bytes != 0xf0;
	}
	ops->holds_data |= skips_data && ops_contain(ops, first->target) && !ops->has_computed_jump;
}

bool ops_decode(struct ops *ops, const struct image *image, struct code_range range,
		uint64_t padding_limit, enum manners manners)
{
	*ops = (struct ops){
		.list = ops->list, range.start, range.end, ops->mentions, ops->labels
	};
	ops->list.len = ops->mentions.len = ops->labels.len = 0;
	struct cursor code = image_at_vaddr(image, range.start);
	size_t size = range.end - range.start, available = code.size;
	if (!size || size > MIN(available, MAX_PIECE_BYTES))
		return false;
	struct instruction step;
	for (code.size = size; code.offset < size; code.offset += step.length) {
		if (!x86_decode(code, &step))
			return false;
		struct op op = op_of(&step, range.start + code.offset, manners);
		ops->has_computed_jump |= op.flow == FLOW_JUMP_INDIRECT && !op.target;
		note_mentions(ops, image, &step, op.vaddr + op.length);
		vec_push(&ops->list, op);
	}
	check_jumps(ops, image);
	code.size = MIN(available, MAX(padding_limit, range.end) - range.start);
	for (; x86_decode(code, &step) && is_filler(&step); code.offset += step.length)
		vec_push(&ops->list, op_of(&step, range.start + code.offset, manners));
	return true;
}

void ops_fini(struct ops *ops)
{
	vec_fini(&ops->list);
	vec_fini(&ops->mentions);
	vec_fini(&ops->labels);
}

struct op *ops_at(const struct ops *ops, uint64_t vaddr)
{
	struct op *op = op_around(ops, vaddr);
	return op && op->vaddr == vaddr ? op : NULL;
}

// Code may jump over a lock prefix, into the middle of an instruction.
static void link_branch(struct ops *ops, struct op *branch)
{
	struct op *target = op_around(ops, branch->target);
	if (!target)
		return;
	if (target->vaddr != branch->target) {
		target->is_fixed = target->is_pinned = true;
	} else if (branch->flow == FLOW_CALL) {
		target->is_pinned = true;
	} else {
		branch->next_source = target->first_source;
		target->first_source = (uint32_t)(branch - ops->list.at) + 1;
	}
}

void ops_settle(struct ops *ops, const uint64_t *entrances, size_t count)
{
	for (size_t i = 0; i < count + ops->labels.len; i++) {
		struct op *op = ops_at(ops, i < count ? entrances[i] : ops->labels.at[i - count]);
		if (op)
			op->is_pinned = true;
	}
	vec_item(&ops->list, 0)->is_pinned = true;
	vec_each(op, &ops->list) {
		if (op_is_direct_jump(op) || op->flow == FLOW_CALL)
			link_branch(ops, op);
		// With split stacks, __morestack comes back to what follows a call and a return.
		op->is_pinned |= op - ops->list.at > 1 && op[-2].flow == FLOW_CALL &&
				 op[-1].flow == FLOW_RETURN && op->vaddr < ops->end;
	}
	bool falls_in = false;
	vec_each(op, &ops->list) {
		bool is_reached = falls_in || op->is_pinned || op->first_source;
		op->is_padding = op->is_filler && !is_reached;
		if (op->is_padding)
			op->falls = op->is_fixed = false;
		// What nothing leads to must be reached in some way that psamp has not found.
		op->is_pinned |= !is_reached && !op->is_padding;
		op->is_fixed |= op->vaddr >= ops->end && !op->is_padding;
		falls_in = op->falls;
	}
}
