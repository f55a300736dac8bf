// Sends a thread to make one system call, from wherever it has been stopped. It then takes its
// registers from its stack and goes back, without psamp. Unlike a detour it keeps every register,
// so it need not be at the end of a call.
#pragma once

#include "symbolize/x86_64/syscall.h"

enum {
	ERRAND_BYTES = 40
};

struct errand {
	uint8_t code[ERRAND_BYTES];
	uint64_t frame_address, frame[9];
	struct user_regs_struct user;
};

// For code at `place`.
void errand_plan(struct errand *errand, const struct stopped_regs *stop, uint64_t place,
		 const struct call *call);
