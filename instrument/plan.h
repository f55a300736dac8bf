// How one module is to be patched, wherever it is loaded. `run`, `attach` and `rewrite` share it.
//
// A traced function gets a probe at its entry and at every exit. One that leaves by a jump returns
// from the function that it jumped to, so that gets probes at its exits too. Where that may be
// out of reach, there is a probe after each direct call.
#pragma once

#include "instrument/choice.h"
#include "instrument/entrances.h"

// What becomes of a function that was asked for.
enum treatment {
	TIMED,
	COUNTED_IN_GO,
	COUNTED_FOR_EXIT,
	COUNTED_FOR_OWN_ADDRESS,
	COUNTED_FOR_RUNNING_ON,
	SKIPPED_FOR_ENTRY,
	SKIPPED_FOR_LOOP,
	SKIPPED_AS_RESOLVER,
	SKIPPED_WITHOUT_BOUNDS,
	SKIPPED_AS_INNER,
	SKIPPED_AS_UNCALLED,
	SKIPPED_AS_UNDECODED,
	SKIPPED_AS_GO_RUNTIME,
	SKIPPED_AS_GO_LEAF,
	SKIPPED_FOR_RELOCATIONS,
	SKIPPED_AS_TOO_MANY,
	TREATMENT_COUNT,
};

// "timed", "counted" or "skipped", and why; NULL for TIMED.
const char *treatment_word(enum treatment treatment);
const char *treatment_reason(enum treatment treatment);

static inline bool treatment_skips(enum treatment treatment)
{
	return treatment >= SKIPPED_FOR_ENTRY;
}

// One instruction that moves to a trampoline.
struct step {
	uint64_t vaddr;
	// For PROBE_JUMP its function, and for PROBE_JUMP_THROUGH the slot. PROBE_RETURN on a jump
	// stands for a copy of the part that it leads to, which has at most this many bytes.
	uint64_t destination;
	uint8_t length;
	uint8_t probe;	     // before it, or PROBE_NONE
	uint8_t inlet_bytes; // 0 if it has none
	int8_t island;
	bool is_padding;
	bool is_return_site;
};

#define NO_FUNCTION UINT32_MAX
// With its probe, the copy must be within the reach of a two-byte branch.
#define MAX_COPIED_BYTES 32

// What one unwind entry covers.
struct piece {
	uint64_t start, end;
	uint64_t padded_end;
	uint64_t identity; // the start of the function that it is a part of
	uint32_t function; // its index among the chosen
	enum probe entry, hook;
	bool wants_exits, lacks_exit;
	bool is_copied; // it has no room for its exit, so each jump to it runs a copy with a probe
	enum treatment obstacle; // TIMED if there is none
	bool has_computed_jump;
	bool may_escape; // by jumps, to code that has no probes
	bool calls_escapers;
	bool may_be_part; // of a function that has not been read, whose tables may lead anywhere in
			  // it
	size_t first_step, step_count;
};

// Between pieces, by their numbers.
struct tail_jump {
	size_t from, to;
};

// The functions that traced ones jump to by name. The plans of one process share them.
struct wanted_exits {
	struct map by_hash;
};

struct plan {
	struct module *module; // which it holds
	const struct choice *choice;
	bool is_go;
	bool is_for_rewriting; // so it cannot ask psamp, and reaches libc only through its own
			       // table
	bool is_running;       // threads may be anywhere in its code
	bool keeps_calls;      // for a process with a shadow stack
	enum manners manners;
	bool has_unwind_entries, has_restartable_sequences;
	uint8_t *treatments; // by the choice's functions
	VEC(struct piece) pieces;
	VEC(struct step) steps;
	uint32_t failed_hooks; // a bit for each probe

	struct map piece_numbers, imports;
	struct map far_cases; // where a jump table leads out of its piece
	VEC(size_t) unread;
	VEC(struct tail_jump) jumps;
	size_t exits_known;
	bool has_table_exits;
	struct entrances entrances;
};

// The struct starts as zeros, but for the three flags after is_go.
void plan_init(struct plan *plan, struct chooser *chooser, struct module *module);
void plan_fini(struct plan *plan);

// Finds the pieces that the wanted exits lead to, and adds to those. Returns whether it has added
// any, and so whether the other plans have to follow again.
bool plan_follow(struct plan *plan, struct wanted_exits *wanted);

// Finds the places that others can come in at. If the process has code that the module lacks, and
// that jumps into it, entrances_search_code() may follow, unless there are no pieces.
void plan_guard(struct plan *plan);

// Chooses the steps. It may be called again.
void plan_finish(struct plan *plan);

// The piece that has the address, or NULL. Only after plan_guard().
const struct piece *plan_piece_at(const struct plan *plan, uint64_t vaddr);
