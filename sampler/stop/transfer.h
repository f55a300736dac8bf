// Calls that move data and return early when a stop lands in them: which were cut short, and what
// the thread must call to move the rest.
#pragma once

#include "sampler/stop/outcome.h"
#include "sampler/stop/tracer.h"
#include "symbolize/elf/memory.h"

// For a stopped thread at the end of a call whose result is positive.
enum repair transfer_finish(int tid, const struct stopped_regs *stop);

// For one that is about to start the rest again: whether its descriptor is another file's by now.
bool transfer_has_lost_its_file(int tid, const struct stopped_regs *stop);

// Whether a stop can cut this call short, in a way that transfer_finish() could not mend.
bool transfer_is_beyond_repair(const struct memory_reader *memory, const struct call *call);
