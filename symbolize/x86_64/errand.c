#include "symbolize/x86_64/errand.h"

extern const uint8_t errand_code[ERRAND_BYTES];

// The way back is in the code's last word: the stack below the red zone is not safe from signals.
__asm__(".pushsection .rodata\n"
	"errand_code:\n"
	"	syscall\n"
	"	.irp register, rax, rdi, rsi, rdx, r10, r8, r9, rcx, r11\n"
	"	pop %\\register\n"
	"	.endr\n"
	"	lea 128(%rsp), %rsp\n"
	"	jmp *0f(%rip)\n"
	"	.org errand_code + 32, 0xcc\n"
	"0:	.quad 0\n"
	".popsection");

void errand_plan(struct errand *errand, const struct stopped_regs *stop, uint64_t place,
		 const struct call *call)
{
	struct user_regs_struct own = stop->user, *user = &errand->user;
	long result = (long)own.rax;
	// What the kernel would have done with an interrupted call.
	if ((long)own.orig_rax >= 0 &&
	    (result == RESTART_FROM_BLOCK ||
	     (result <= RESTART_UNLESS_HANDLER_FORBIDS && result >= RESTART_UNLESS_HANDLED))) {
		own.rax = result == RESTART_FROM_BLOCK ? SYS_restart_syscall : own.orig_rax;
		own.rip -= SYSCALL_INSTRUCTION_BYTES;
	}
	*errand = (struct errand){
		.frame_address = own.rsp - RED_ZONE_BYTES - sizeof(errand->frame),
		.frame = { own.rax, own.rdi, own.rsi, own.rdx, own.r10, own.r8, own.r9, own.rcx,
			   own.r11 },
		.user = own,
	};
	memcpy(errand->code, errand_code, ERRAND_BYTES);
	memcpy(errand->code + ERRAND_BYTES - sizeof(own.rip), &own.rip, sizeof(own.rip));
	user->rip = place;
	user->rsp = errand->frame_address;
	user->orig_rax = (uint64_t)NO_CALL;
	user->rax = (uint64_t)call->number;
	user->rdi = call->args[0];
	user->rsi = call->args[1];
	user->rdx = call->args[2];
	user->r10 = call->args[3];
	user->r8 = call->args[4];
	user->r9 = call->args[5];
}
