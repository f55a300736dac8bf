// As much of a code object's bytecode as it takes to tell a wait loop from work.
#pragma once

#include "core/retry.h"
#include "symbolize/runtimes/python/internal.h"

enum op_kind {
	OP_WORKS, // or is not known
	OP_READS,
	OP_CALLS,
	OP_RETURNS,
};

// One instruction.
struct op {
	uint32_t offset; // in words of two bytes
	enum op_kind kind;
	bool falls_through, is_precall, stores, reads_clock;
	uint32_t target;  // 1 + its index, or 0
	uint32_t handler; // the same, for an exception of a call
	uint64_t name;	  // a str: of the function that it calls, or what it tests or stores; or 0

	// What a call is known to do no more than. RETRY_NONE if it may work.
	enum retry_kind retry;
	bool waits_if_it_raises; // and else has taken something
};

struct ops {
	struct op *at;
	size_t len, cap;
};

// Leaves `ops` empty if the version is not known, or the code makes no sense.
void python_decode(struct python *python, uint64_t code, struct ops *ops);

// The instruction that this word is a part of.
size_t ops_find(const struct ops *ops, uint32_t offset);
