#include "symbolize/x86_64/detour.h"

enum {
	AFTER_POPF = 97,
	AT_JUMP = 102
};

// `syscall` leaves rcx undefined, so that can hold the way back. With no call and no ret, a shadow
// stack sees nothing. Each .org fails the build if the code before it has outgrown its offset.
__asm__(".pushsection .rodata\n"
	".globl detour_code\n"
	"detour_code:\n"
	"0:	syscall\n"
	"	test %rax, %rax\n"
	"	jle 2f\n"
	"	add %rax, %rbx\n"
	"	cmp %rax, %r12\n"
	"	jne 1f\n"
	"	xor %r12d, %r12d\n"
	"	.org detour_code + 18, 0x90\n"
	"	mov 88(%rsp), %rax\n"
	"	mov 96(%rsp), %rsi\n"
	"	mov 104(%rsp), %rdx\n"
	"	jmp 0b\n"
	// The call's first start is a restart that psamp asks of the kernel. gVisor leaves it
	// undone.
	"2:	cmp $-514, %rax\n"
	"	mov 88(%rsp), %rax\n"
	"	je 0b\n"
	"1:	mov %rbx, %rax\n"
	"	mov 8(%rsp), %rbx\n"
	"	mov 16(%rsp), %r12\n"
	"	mov 24(%rsp), %rdi\n"
	"	mov 32(%rsp), %rsi\n"
	"	mov 40(%rsp), %rdx\n"
	"	mov 48(%rsp), %r10\n"
	"	mov 56(%rsp), %r8\n"
	"	mov 64(%rsp), %r9\n"
	"	mov 72(%rsp), %rcx\n"
	"	popfq\n"
	"	.org detour_code + 97, 0x90\n"
	"	mov 72(%rsp), %rsp\n"
	"	.org detour_code + 102, 0x90\n"
	"	jmp *%rcx\n"
	"	.org detour_code + 104, 0xcc\n"
	".popsection");

_Static_assert(offsetof(struct detour_frame, number) == 88, "the code has these offsets");

static uint64_t offset_in_code(uint64_t pc)
{
	return pc % PAGE_BYTES - (PAGE_BYTES - DETOUR_BYTES);
}

bool detour_contains(const struct memory_reader *memory, uint64_t pc)
{
	uint8_t code[DETOUR_BYTES];
	return offset_in_code(pc) < DETOUR_BYTES &&
	       memory_read(memory, pc - offset_in_code(pc), code, sizeof(code)) &&
	       memcmp(code, detour_code, sizeof(code)) == 0;
}

bool detour_step_out(struct stack_copy *stack, struct regs *regs)
{
	uint64_t offset = offset_in_code(regs->value[DWARF_PC]);
	if (offset == AT_JUMP) {
		regs_set(regs, DWARF_PC, regs->value[DWARF_RCX]);
		return true;
	}
	uint64_t saved = regs->value[DWARF_SP] +
			 (offset == AFTER_POPF ? 0 : offsetof(struct detour_frame, saved));
	struct regs back = *regs;
	for (size_t i = 0; i < ARRAY_SIZE(detour_saved); i++) {
		uint64_t value;
		if (!stack_copy_read(stack, saved + i * sizeof(value), &value))
			return false;
		regs_set(&back, detour_saved[i], value);
	}
	*regs = back;
	return true;
}

bool detour_plan_begin(struct detour_plan *plan, const struct memory_reader *memory,
		       const struct stopped_regs *stop)
{
	const uint64_t *regs = stop->regs.value;
	*plan = (struct detour_plan){ .user = stop->user,
				      .call = stop->call,
				      .done = (uint64_t)stop->result };
	if (!detour_contains(memory, regs[DWARF_PC])) {
		plan->frame_address =
			(regs[DWARF_SP] - RED_ZONE_BYTES - sizeof(plan->frame)) & -sizeof(uint64_t);
		plan->frame.flags = stop->user.eflags;
		plan->frame.number = (uint64_t)stop->call.number;
		for (size_t i = 0; i < ARRAY_SIZE(detour_saved); i++)
			plan->frame.saved[i] = regs[detour_saved[i]];
		return true;
	}
	plan->frame_address = regs[DWARF_SP];
	if (plan->done == regs[DWARF_R12] ||
	    !memory_read(memory, plan->frame_address, &plan->frame, sizeof(plan->frame)))
		return false;
	plan->done += regs[DWARF_RBX];
	struct regs own = { 0 };
	for (size_t i = 0; i < ARRAY_SIZE(detour_saved); i++)
		regs_set(&own, detour_saved[i], plan->frame.saved[i]);
	call_take_arguments(&plan->call, &own);
	return true;
}

void detour_plan_continue_call(struct detour_plan *plan, const uint64_t args[6], uint64_t then_if)
{
	plan->user.rdi = args[0];
	plan->user.rsi = args[1];
	plan->user.rdx = args[2];
	plan->user.r10 = args[3];
	plan->user.r8 = args[4];
	plan->user.r9 = args[5];
	plan->user.r12 = then_if;
	// As if the code's own call had been interrupted. The kernel then runs it again, or makes
	// it fail if a handler runs, and in that case the short count is what the program was due.
	plan->user.rax = (uint64_t)RESTART_UNLESS_HANDLED;
	plan->entry = DETOUR_AFTER_CALL;
}

// The kernel has yet to put the exec's result in rax, so the call's number comes from the frame.
void detour_plan_repeat_exec(struct detour_plan *plan, uint64_t path, uint64_t argv, uint64_t envp)
{
	plan->user.rdi = path;
	plan->user.r12 = 0;
	plan->frame.second_args[0] = argv;
	plan->frame.second_args[1] = envp;
	plan->entry = DETOUR_SECOND_CALL;
}

struct user_regs_struct detour_plan_registers(const struct detour_plan *plan, uint64_t place)
{
	struct user_regs_struct user = plan->user;
	user.rsp = plan->frame_address;
	user.rcx = user.rip = place + plan->entry;
	user.rbx = plan->done;
	return user;
}
