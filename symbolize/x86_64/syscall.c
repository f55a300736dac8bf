#include "symbolize/x86_64/syscall.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/socket.h>

static const uint8_t argument_registers[] = { DWARF_RDI, DWARF_RSI, DWARF_RDX,
					      DWARF_R10, DWARF_R8,  DWARF_R9 };

const char *call_name(long number)
{
	static const char *const names[] = {
#include "syscall_names.inc" // made from the kernel's headers
	};
	static _Thread_local char unnamed[32];
	if (number < 0)
		return NULL;
	if ((size_t)number < ARRAY_SIZE(names) && names[number])
		return names[number];
	format_array(unnamed, "syscall_%ld", number);
	return unnamed;
}

// Never close or ioctl: they have had an effect by the time they fail. So has connect, but a second
// one waits for the same attempt, and the kernel itself repeats one that has no timeout.
bool call_fails_on_stop(long number)
{
	switch (number) {
	case SYS_epoll_wait:
	case SYS_epoll_pwait:
	case SYS_epoll_pwait2:
	case SYS_rt_sigtimedwait:
	case SYS_semop:
	case SYS_semtimedop:
	case SYS_io_getevents:
	case SYS_io_uring_enter:
	// These, on a socket with a timeout.
	case SYS_accept:
	case SYS_accept4:
	case SYS_connect:
	case SYS_read:
	case SYS_readv:
	case SYS_recvfrom:
	case SYS_recvmsg:
	case SYS_recvmmsg:
	case SYS_write:
	case SYS_writev:
	case SYS_sendto:
	case SYS_sendmsg:
	case SYS_sendmmsg:
		return true;
	default:
		return false;
	}
}

bool call_is_cut_by_stop(const struct call *call)
{
	switch (call->number) {
	case SYS_write:
		return call->args[2] > PIPE_BUF;
	case SYS_sendto:
		return call->args[2] > PIPE_BUF && !(call->args[3] & MSG_DONTWAIT);
	case SYS_sendmsg:
		return !(call->args[2] & MSG_DONTWAIT);
	case SYS_recvfrom:
		return call->args[3] & MSG_WAITALL;
	case SYS_recvmsg:
		return call->args[2] & MSG_WAITALL;
	case SYS_io_getevents:
		return call->args[1] > 1;
	case SYS_writev:
	case SYS_pwritev2:
	case SYS_sendfile:
	case SYS_splice:
	case SYS_copy_file_range:
	case SYS_sendmmsg:
	case SYS_recvmmsg:
		return true;
	default:
		return false;
	}
}

void call_take_arguments(struct call *call, const struct regs *regs)
{
	for (size_t i = 0; i < ARRAY_SIZE(call->args); i++)
		call->args[i] = regs->value[argument_registers[i]];
}

void call_guess_restarted(struct call *call)
{
	const uint64_t *args = call->args;
	uint32_t command = (uint32_t)args[1] & FUTEX_CMD_MASK;
	if (call->number != SYS_restart_syscall)
		return;
	if (args[0] < PAGE_BYTES)
		call->number = SYS_clock_nanosleep;
	else if (args[1] && args[1] < PAGE_BYTES)
		call->number = (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) &&
					       args[3] >= PAGE_BYTES
				       ? SYS_futex
				       : SYS_poll;
}

// The arguments count too: within one run, a thread can leave a lock and sleep on another from the
// very same place.
bool call_is_same(const struct regs *a, const struct regs *b)
{
	static const uint8_t compared[] = { DWARF_SP, DWARF_PC, DWARF_RDI, DWARF_RSI, DWARF_RDX };
	for (size_t i = 0; i < ARRAY_SIZE(compared); i++)
		if (regs_has(a, compared[i]) && regs_has(b, compared[i]) &&
		    a->value[compared[i]] != b->value[compared[i]])
			return false;
	return true;
}

bool call_parse(const char *text, struct call *call, struct regs *regs)
{
	char *cursor;
	*call = (struct call){ .number = strtol(text, &cursor, 10) };
	*regs = (struct regs){ 0 };
	if (cursor == text)
		return false;
	for (size_t i = 0; call->number >= 0 && i < ARRAY_SIZE(call->args); i++) {
		call->args[i] = strtoull(cursor, &cursor, 16);
		regs_set(regs, argument_registers[i], call->args[i]);
	}
	call->number = MAX(call->number, NO_CALL);
	regs_set(regs, DWARF_SP, strtoull(cursor, &cursor, 16));
	regs_set(regs, DWARF_PC, strtoull(cursor, &cursor, 16));
	return true;
}

bool stop_was_asleep(const struct stopped_regs *stop)
{
	return stop->call.number != NO_CALL &&
	       (stop->result == -EINTR || stop->result == RESTART_UNLESS_HANDLER_FORBIDS ||
		stop->result == RESTART_UNLESS_HANDLED || stop->result == RESTART_FROM_BLOCK ||
		(stop->result == RESTART_ALWAYS && stop->call.number == SYS_futex));
}

void stopped_regs_decode(const struct user_regs_struct *user, struct stopped_regs *out)
{
	enum {
		CODE_SEGMENT_64 = 0x33
	};
	*out = (struct stopped_regs){
		.user = *user,
		.regs.value = { user->rax, user->rdx, user->rcx, user->rbx, user->rsi, user->rdi,
				user->rbp, user->rsp, user->r8, user->r9, user->r10, user->r11,
				user->r12, user->r13, user->r14, user->r15, user->rip },
		.regs.known = (1U << DWARF_REGISTER_COUNT) - 1,
		.result = (long)user->rax,
		.thread_pointer = user->fs_base,
		.is_32_bit = user->cs != CODE_SEGMENT_64,
	};
	// The syscall instruction leaves its return address in rcx. `int $0x80` has other numbers.
	bool in_call = !out->is_32_bit && (long)user->orig_rax >= 0 &&
		       (user->rcx == user->rip || user->orig_rax == SYS_execve);
	out->call.number = in_call ? (long)user->orig_rax : NO_CALL;
	call_take_arguments(&out->call, &out->regs);
}

// The CPU sets the resume flag in the flags that it saves in just those two cases.
bool stop_is_within_instruction(const struct stopped_regs *stop)
{
	enum {
		RESUME_FLAG = 1 << 16
	};
	return stop->call.number == NO_CALL && stop->user.eflags & RESUME_FLAG;
}

bool instruction_is_repeated(const uint8_t code[REPEAT_PREFIX_BYTES])
{
	uint8_t opcode = (code[1] & 0xf0) == 0x40 ? code[2] : code[1]; // after a REX prefix
	return (code[0] == 0xf2 || code[0] == 0xf3) && opcode >= 0xa4 && opcode <= 0xaf;
}

bool repeat_begins_page(const struct regs *regs)
{
	return regs->value[DWARF_RDI] % PAGE_BYTES == 0;
}

void perf_regs_decode(const uint64_t values[PERF_REGISTER_COUNT], struct regs *regs)
{
	static const uint8_t order[PERF_REGISTER_COUNT] = {
		DWARF_RAX, DWARF_RBX, DWARF_RCX, DWARF_RDX, DWARF_RSI, DWARF_RDI,
		DWARF_FP,  DWARF_SP,  DWARF_PC,	 DWARF_R8,  DWARF_R9,  DWARF_R10,
		DWARF_R11, DWARF_R12, DWARF_R13, DWARF_R14, DWARF_R15,
	};
	for (size_t i = 0; i < PERF_REGISTER_COUNT; i++)
		regs_set(regs, order[i], values[i]);
}
