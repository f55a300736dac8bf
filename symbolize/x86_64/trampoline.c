#include "symbolize/x86_64/trampoline.h"

#include "symbolize/x86_64/decode.h"

enum {
	MAX_REGIONS_IN_A_ROW = 256, // the kernel joins the mappings of neighbours
	MAX_PLACE_BYTES = 128,
	MAX_STUB_STACK_BYTES = 2048,
};

static uint64_t find_region(const struct memory_reader *memory, uint64_t start, uint64_t pc,
			    struct region_head *head)
{
	for (int i = 0; i < MAX_REGIONS_IN_A_ROW; i++, start += roundup(head->size, PAGE_BYTES)) {
		if (!memory_read(memory, start, head, sizeof(*head)) || head->magic != REGION_MAGIC)
			break;
		if (pc - start < head->size)
			return start;
	}
	return 0;
}

// The stub wipes its C code's return address on the way out, so the nearest is the one in use.
static bool find_saved_registers(struct stack_copy *stack, uint64_t returned, uint64_t *sp)
{
	for (uint64_t word, end = *sp + MAX_STUB_STACK_BYTES;
	     *sp < end && stack_copy_read(stack, *sp, &word);) {
		*sp += sizeof(word);
		if (word == returned)
			return true;
	}
	return false;
}

static bool leave_stub(const struct region_head *head, uint64_t start, struct stack_copy *stack,
		       struct regs *regs)
{
	uint64_t offset = regs->value[DWARF_PC] - start, sp = regs->value[DWARF_SP], value;
	if (offset > head->leaving && !find_saved_registers(stack, start + head->returned, &sp))
		return false;
	if (offset >= head->saved && offset != head->leaving)
		for (unsigned number = 0; number < DWARF_PC; number++)
			if (stack_copy_read(stack, sp + number * sizeof(value), &value))
				regs_set(regs, number, value);
	sp += offset == head->probe || offset == head->leaving ? 0 : PROBE_SAVED_BYTES;
	regs_set(regs, DWARF_SP, sp + sizeof(value) + PROBE_PUSHED_BYTES);
	return stack_copy_read(stack, sp, &regs->value[DWARF_PC]);
}

static bool find_place(const struct memory_reader *memory, const struct region_head *head,
		       uint64_t start, uint64_t offset, struct region_place *found)
{
	uint32_t low = 0, high = head->place_count;
	while (low < high) {
		uint32_t middle = low + (high - low) / 2;
		struct region_place place;
		if (!memory_read(memory, start + head->places + middle * sizeof(place), &place,
				 sizeof(place)))
			return false;
		if (place.offset <= offset) {
			*found = place;
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	return low && offset - found->offset <= MAX_PLACE_BYTES;
}

// The program's own instruction comes last in a place, so all before pc are psamp's.
static uint64_t bytes_pushed(struct cursor code)
{
	uint64_t pushed = 0;
	for (struct instruction step; x86_decode(code, &step); code.offset += step.length) {
		if (step.opcode == 0x8d && step.reg == X86_SP)
			pushed -= (uint64_t)step.displacement;
		else if (step.opcode == 0x50 || step.opcode == 0x68 || step.opcode == 0x6a ||
			 (step.opcode == 0xff && (step.reg & 7) == 6))
			pushed += sizeof(uint64_t);
		else if (step.opcode == 0x58)
			pushed -= sizeof(uint64_t);
		else if (x86_flow(&step) == FLOW_CALL)
			pushed = 0;
	}
	return pushed;
}

bool trampoline_step_out(const struct memory_reader *memory, uint64_t mapped_at,
			 struct stack_copy *stack, struct regs *regs)
{
	struct region_head head;
	struct regs back = *regs;
	uint64_t start = find_region(memory, mapped_at, regs->value[DWARF_PC], &head);
	if (!start || (regs->value[DWARF_PC] - start < head.stub_size &&
		       !leave_stub(&head, start, stack, &back)))
		return false;
	uint64_t offset = back.value[DWARF_PC] - start;
	struct region_place place = { 0 };
	uint8_t code[MAX_PLACE_BYTES];
	if (!find_place(memory, &head, start, offset, &place) ||
	    !memory_read(memory, start + place.offset, code, offset - place.offset))
		return false;
	back.value[DWARF_SP] += bytes_pushed(cursor_over(code, offset - place.offset));
	back.value[DWARF_PC] = start + (uint64_t)place.origin;
	*regs = back;
	return true;
}
