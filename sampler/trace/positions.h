// Every place at which the threads of a stopped process will go on: where each is now, and where
// the signal handlers that it is in will return to.
#pragma once

#include "symbolize/elf/maps.h"
#include "symbolize/elf/memory.h"

struct position {
	uint64_t pc;
	int tid;
	uint64_t stored_at; // in a signal frame, or 0 for the thread's register
};

struct positions {
	struct position *at;
	size_t len, cap;
};

// Some may be of frames that are no longer in use.
void positions_find(const struct ids *tids, const struct memory_reader *memory,
		    const struct mappings *mappings, struct positions *out);

bool position_move(struct position *position, uint64_t pc);
