// Has a stopped thread make system calls for psamp. Each goes through a few bytes of code that put
// the thread's registers back by themselves, so psamp may be killed at any point.
#pragma once

#include "core/error.h"
#include "sampler/stop/tracer.h"
#include "symbolize/x86_64/errand.h"

// Start it with only `tid` set, of a thread in a stop that was asked for.
struct injection {
	int tid;
	uint64_t place;		      // of the code; 0 until the first call
	uint8_t before[ERRAND_BYTES]; // what was there
	struct stopped_regs own;      // the thread's
	bool is_away;		      // it does not have them
	bool is_lost;		      // it has ended, or has not come back in time
};

// Returns the call's result, or minus an errno. The thread may meanwhile start a signal handler.
long injection_call(struct injection *injection, struct call call);

// Leaves the thread in such a stop again, with its own registers, and takes the code out.
void injection_end(struct injection *injection);
