// System calls on x86-64: their names and registers, and what a ptrace stop does to each.
#pragma once

#include <sys/syscall.h>
#include <sys/user.h>

#include "symbolize/x86_64/regs.h"

#ifndef SYS_futex_wait
#define SYS_futex_wait 455
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_clone3
#define SYS_clone3 435
#endif
#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd 438
#endif
#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif
#ifndef SYS_futex_waitv
#define SYS_futex_waitv 449
#endif

enum {
	NO_CALL = -1,
	SYSCALL_INSTRUCTION_BYTES = 2,
};

struct call {
	long number;
	uint64_t args[6];
};

// The kernel's own results for a call that it will run again.
enum {
	RESTART_UNLESS_HANDLER_FORBIDS = -512, // ERESTARTSYS
	RESTART_ALWAYS = -513,		       // ERESTARTNOINTR
	RESTART_UNLESS_HANDLED = -514,	       // ERESTARTNOHAND
	RESTART_FROM_BLOCK = -516,	       // ERESTART_RESTARTBLOCK
};

// NULL for NO_CALL. The string holds until the next call.
const char *call_name(long number);

// Fails with EINTR after a stop, having done nothing, so that it can be run again.
bool call_fails_on_stop(long number);

// Moves data, and returns early with what it has moved so far if it is stopped.
bool call_is_cut_by_stop(const struct call *call);

void call_take_arguments(struct call *call, const struct regs *regs);

// A call with a timeout that was stopped once goes on as restart_syscall, with its arguments still
// in place. Tells by those which it was.
void call_guess_restarted(struct call *call);

// Whether two sets of registers, as far as both are known, show the same blocking call.
bool call_is_same(const struct regs *a, const struct regs *b);

// Parses /proc/PID/syscall. False while the thread is running.
bool call_parse(const char *text, struct call *call, struct regs *regs);

// A thread in a ptrace stop.
struct stopped_regs {
	struct user_regs_struct user;
	struct regs regs;
	struct call call; // the one that it is leaving, if any
	long result;
	uint64_t thread_pointer;
	bool is_32_bit;
};

// There the registers are already those of the next program, and the id may be another thread's.
static inline bool stop_ends_an_exec(const struct stopped_regs *stop)
{
	return stop->call.number == SYS_execve && stop->result == 0;
}

// Whether the stop has woken the thread in a call.
bool stop_was_asleep(const struct stopped_regs *stop);

// Whether the thread has yet to finish an instruction that it has begun. That is so after a page
// fault, and within a repeated string instruction.
bool stop_is_within_instruction(const struct stopped_regs *stop);
enum {
	REPEAT_PREFIX_BYTES = 3
};
bool instruction_is_repeated(const uint8_t code[REPEAT_PREFIX_BYTES]);
// Whether a repeated instruction is about to write a page's first byte, which is where it faults.
bool repeat_begins_page(const struct regs *regs);

void stopped_regs_decode(const struct user_regs_struct *user, struct stopped_regs *out);
enum {
	RESULT_REGISTER_OFFSET = offsetof(struct user_regs_struct, rax),
	PC_REGISTER_OFFSET = offsetof(struct user_regs_struct, rip),
};

// The registers to ask perf_event for, and how to read them from its sample.
enum {
	PERF_REGISTER_MASK = 0xff01ff,
	PERF_REGISTER_COUNT = 17
};
void perf_regs_decode(const uint64_t values[PERF_REGISTER_COUNT], struct regs *regs);
