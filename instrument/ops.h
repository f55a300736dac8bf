// One piece of code, decoded: a function, or a part of one that the compiler has put elsewhere.
#pragma once

#include "symbolize/elf/module.h"
#include "symbolize/x86_64/decode.h"

struct op {
	uint64_t vaddr;
	uint64_t target; // of a direct jump or call, or the slot of one through memory at rip
	// The branches of this piece that lead here, as a list of indexes plus 1.
	uint32_t first_source, next_source;
	uint8_t length;
	uint8_t flow;
	bool falls;	 // the next instruction can follow it
	bool is_filler;	 // a no-op or int3
	bool is_padding; // filler that never runs
	bool is_fixed;	 // it works only where it is
	bool is_pinned;	 // code that psamp cannot redirect may come here

	// What windows.h has made of it.
	bool is_moved;
	bool has_island;
	int8_t island; // from the end of a jump of two bytes
};

struct ops {
	VEC(struct op) list;
	uint64_t start, end;
	struct addresses mentions; // what it takes the address of, outside itself
	struct addresses labels;   // and inside itself
	bool has_computed_jump;
	bool loops_by_table; // a table of its jumps has its start, as entrances.h has found
	bool holds_data;     // it reads its own bytes, or jumps over some that are no code
};

// What a language's runtime needs to find in its place.
enum manners {
	MANNERS_PLAIN,
	MANNERS_CATCH_FAULTS, // what may fault, since a handler makes an exception of that
	MANNERS_OF_GO,	      // and calls too
};

// Replaces what *ops had. Up to `padding_limit`, the padding after the code is added. False if the
// bytes are not all instructions.
bool ops_decode(struct ops *ops, const struct image *image, struct code_range range,
		uint64_t padding_limit, enum manners manners);
void ops_fini(struct ops *ops);

// The one that starts there, or NULL.
struct op *ops_at(const struct ops *ops, uint64_t vaddr);

// Pins the instructions at these addresses, which are sorted, and then tells padding from code.
void ops_settle(struct ops *ops, const uint64_t *entrances, size_t count);

static inline bool ops_contain(const struct ops *ops, uint64_t vaddr)
{
	return vaddr - ops->start < ops->end - ops->start;
}

static inline bool op_is_call(const struct op *op)
{
	return op->flow == FLOW_CALL || op->flow == FLOW_CALL_INDIRECT;
}

static inline bool op_is_direct_jump(const struct op *op)
{
	return op->flow == FLOW_JUMP || op->flow == FLOW_BRANCH;
}
