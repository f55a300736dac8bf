// CPython, read from outside: its threads, their frames, and the GIL. All of it is the target's
// memory, which may change or be garbage at any moment, so every chain and size has a limit.
// Thread ids here are those of the target's own pid namespace.
#pragma once

#include "core/error.h"
#include "symbolize/runtimes/sites.h"

struct python;

// Looks for an interpreter in the modules that the space has bound since `*checked` of them were.
// If it finds one that it cannot read, it sets *why.
struct python *python_find(struct space *space, size_t *checked, struct error *why);
// For a process whose native stacks are not seen: binds the modules that are likely to be one.
void python_bind_candidates(struct space *space);
void python_free(struct python *python);

// Reads the GILs, and the list of threads if it seems to have changed or `thorough` is set.
void python_refresh(struct python *python, bool thorough);

// One frame, as it is copied while its thread is held.
struct python_link {
	uint64_t frame, code, code_identity, position;
	uint64_t anchor; // from 3.11: an address in the native frame that runs it
	uint32_t thread_code;
	bool in_generator;
	bool code_is_new; // not seen at this address before, or others have come and gone there
	bool is_held, is_named;		// is_held: it is named while its thread cannot move
	const struct source_site *site; // NULL for a frame that has not started
};

// Innermost first. All zeros is an empty one.
struct python_chain {
	VEC(struct python_link) links;
	enum {
		CHAIN_UNREAD,
		CHAIN_WHOLE,
		CHAIN_TOO_LONG,
		CHAIN_TORN
	} status;
	bool named;
};

// Without `may_grow` it allocates nothing, and leaves a chain that does not fit unread.
void python_copy_chain(struct python *python, int tid, bool may_grow, struct python_chain *chain);
// Whether any of the frames is the interpreter's.
bool python_is_in_stack(const struct python *python, const struct backtrace *backtrace);

// For while the thread is still held: names the few frames whose code may be gone a moment later.
void python_name_new_code(struct python *python, struct python_chain *chain,
			  struct source_sites *sites);
// Reads the other names now. Else python_merge() does, but by then a code object may have been
// freed.
void python_name_chain(struct python *python, struct python_chain *chain,
		       struct source_sites *sites);
// Puts the chain's frames in their places among the native ones. If they make no sense, it adds
// a marker instead and returns false.
bool python_merge(struct python *python, struct python_chain *chain, struct source_sites *sites,
		  struct backtrace *backtrace);

// As of the last refresh.
struct python_gil {
	uint64_t address;
	int last_holder; // 0 if it is not known
	bool locked;
};

// The GIL that the address is a part of, or NULL. Each subinterpreter may have its own.
const struct python_gil *python_gil_at(const struct python *python, uint64_t address);
// How often any GIL has gone from one thread to another.
uint64_t python_gil_switches(const struct python *python);

// The name that `threading` or `multiprocessing` has for the thread. False if there is none.
bool python_thread_name(struct python *python, int tid, struct text *out);
// The id of the thread that Python knows by this ident, or 0 if it is gone.
int python_thread_id(struct python *python, uint64_t ident);
// Whether it had a state at the last refresh.
bool python_has_thread(const struct python *python, int tid);
