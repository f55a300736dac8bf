#include "symbolize/unwind/dwarf_expression.h"

#include <dwarf.h>

struct machine {
	uint64_t stack[16];
	size_t depth;
	bool failed;
};

static void push(struct machine *machine, uint64_t value)
{
	if (machine->depth == ARRAY_SIZE(machine->stack))
		machine->failed = true;
	else
		machine->stack[machine->depth++] = value;
}

static uint64_t pop(struct machine *machine)
{
	machine->failed |= machine->depth == 0;
	return machine->depth ? machine->stack[--machine->depth] : 0;
}

static void push_register(struct machine *machine, const struct regs *regs, uint64_t number,
			  uint64_t offset)
{
	if (regs_has(regs, number))
		push(machine, regs->value[number] + offset);
	else
		machine->failed = true;
}

static uint64_t combine(struct machine *machine, uint8_t atom)
{
	uint64_t right = pop(machine), left = pop(machine);
	switch (atom) {
	case DW_OP_plus:
		return left + right;
	case DW_OP_minus:
		return left - right;
	case DW_OP_mul:
		return left * right;
	case DW_OP_and:
		return left & right;
	case DW_OP_or:
		return left | right;
	case DW_OP_shl:
		return right < 64 ? left << right : 0;
	case DW_OP_shr:
		return right < 64 ? left >> right : 0;
	case DW_OP_ge:
		return (int64_t)left >= (int64_t)right;
	case DW_OP_lt:
		return (int64_t)left < (int64_t)right;
	default:
		machine->failed = true;
		return 0;
	}
}

static void execute(struct machine *machine, const Dwarf_Op *op,
		    const struct expression_input *input)
{
	uint64_t word = 0;
	switch (op->atom) {
	case DW_OP_lit0 ... DW_OP_lit31:
		push(machine, (uint64_t)op->atom - DW_OP_lit0);
		break;
	case DW_OP_const1u ... DW_OP_consts:
		push(machine, op->number);
		break;
	case DW_OP_breg0 ... DW_OP_breg31:
		push_register(machine, input->regs, (uint64_t)op->atom - DW_OP_breg0, op->number);
		break;
	case DW_OP_bregx:
		push_register(machine, input->regs, op->number, op->number2);
		break;
	case DW_OP_regx:
		push_register(machine, input->regs, op->number, 0);
		break;
	case DW_OP_reg0 ... DW_OP_reg31:
		push_register(machine, input->regs, (uint64_t)op->atom - DW_OP_reg0, 0);
		break;
	case DW_OP_fbreg:
		machine->failed |= !input->frame_base;
		push(machine, input->frame_base + op->number);
		break;
	case DW_OP_call_frame_cfa:
		push(machine, input->cfa);
		break;
	case DW_OP_plus_uconst:
		push(machine, pop(machine) + op->number);
		break;
	case DW_OP_deref:
		machine->failed |= !stack_copy_read(input->stack, pop(machine), &word);
		push(machine, word);
		break;
	case DW_OP_drop:
		pop(machine);
		break;
	case DW_OP_nop:
	case DW_OP_stack_value:
		break;
	default:
		push(machine, combine(machine, op->atom));
	}
}

bool expression_value(const Dwarf_Op *ops, size_t count, const struct expression_input *input,
		      uint64_t *value)
{
	struct machine machine = { 0 };
	for (size_t i = 0; i < count && !machine.failed; i++)
		execute(&machine, &ops[i], input);
	*value = pop(&machine);
	return !machine.failed;
}

bool expression_gives_value(const Dwarf_Op *ops, size_t count)
{
	uint8_t last = ops[count - 1].atom;
	return last == DW_OP_stack_value || last == DW_OP_regx ||
	       (last >= DW_OP_reg0 && last <= DW_OP_reg31);
}

bool expression_load(const Dwarf_Op *ops, size_t count, const struct expression_input *input,
		     uint64_t *value)
{
	if (!expression_value(ops, count, input, value))
		return false;
	return expression_gives_value(ops, count) || stack_copy_read(input->stack, *value, value);
}
