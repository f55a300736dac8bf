#include "sampler/trace/positions.h"

#include <ucontext.h>

#include "sampler/stop/tracer.h"

#define MAX_STACK_BYTES (64 * MIB)
#define PIECE_BYTES (256 * KIB)
#define CONTEXT_BYTES offsetof(ucontext_t, uc_sigmask)

enum {
	MAX_STACKS = 16, // of one thread, as a handler may have its own
	USER_CODE_SEGMENT = 0x33,
};

// An unwinder would miss the frames beyond code that it cannot follow.
static bool is_signal_context(const ucontext_t *context, uint64_t address)
{
	uint64_t vectors = (uint64_t)context->uc_mcontext.fpregs;
	return (context->uc_mcontext.gregs[REG_CSGSFS] & 0xffff) == USER_CODE_SEGMENT &&
	       context->uc_flags < 8 && !context->uc_link &&
	       (!vectors || vectors - address < PAGE_BYTES);
}

static void search_stack(int tid, const struct memory_reader *memory, struct addresses *stacks,
			 uint64_t start, uint64_t end, struct positions *out)
{
	scoped_free char *bytes = must_malloc(PIECE_BYTES + sizeof(ucontext_t));
	for (uint64_t first = start; first < end; first += PIECE_BYTES) {
		size_t size = memory_read_some(memory, first, bytes,
					       MIN(end - first, PIECE_BYTES + CONTEXT_BYTES - 8));
		for (size_t offset = 0; offset + CONTEXT_BYTES <= size; offset += 8) {
			const ucontext_t *context = (const ucontext_t *)(bytes + offset);
			if (!is_signal_context(context, first + offset))
				continue;
			const greg_t *regs = context->uc_mcontext.gregs;
			vec_push(out, { (uint64_t)regs[REG_RIP], tid,
					first + (uint64_t)((const char *)&regs[REG_RIP] - bytes) });
			if ((uint64_t)regs[REG_RSP] - start >= end - start &&
			    stacks->len < MAX_STACKS)
				vec_push(stacks, (uint64_t)regs[REG_RSP]);
		}
	}
}

void positions_find(const struct ids *tids, const struct memory_reader *memory,
		    const struct mappings *mappings, struct positions *out)
{
	scoped_vec struct addresses stacks = { 0 };
	vec_each(tid, tids) {
		struct stopped_regs stop;
		if (!tracer_read_registers(&(struct trace_event){ .tid = *tid }, &stop))
			continue;
		vec_push(out, { stop.regs.value[DWARF_PC], *tid, 0 });
		stacks.len = 0;
		vec_push(&stacks, stop.regs.value[DWARF_SP]);
		for (size_t i = 0; i < stacks.len; i++) {
			uint64_t sp = stacks.at[i] & -(uint64_t)8;
			const struct mapping *stack = maps_find(mappings, sp);
			if (stack)
				search_stack(*tid, memory, &stacks, sp,
					     MIN(stack->end, sp + MAX_STACK_BYTES), out);
		}
	}
}

bool position_move(struct position *position, uint64_t pc)
{
	position->pc = pc;
	return position->stored_at
		       ? tracer_poke(position->tid, position->stored_at, &pc, sizeof(pc))
		       : tracer_set_pc(position->tid, pc);
}
