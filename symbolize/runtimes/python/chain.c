// Copies a thread's frames. This runs while the thread is held, so it reads no names.
#include "symbolize/runtimes/python/objects.h"

enum {
	MAX_LINKS = 2 * MAX_FRAMES
};
enum {
	OWNED_BY_GENERATOR = 1,
	OWNED_BY_C_STACK = 3
};

bool python_read_link(struct python *python, uint64_t frame, struct python_link *link)
{
	const struct python_layout *at = &python->at;
	*link = (struct python_link){
		.frame = frame,
		.code = peek_reference(python, frame, at->frame_code),
		.position = peek_number(python, frame, at->frame_position, at->minor < 11 ? 4 : 8),
		.thread_code =
			at->frame_thread_code
				? (uint32_t)peek_number(python, frame, at->frame_thread_code, 4)
				: 0,
		// In 3.11 the owner comes after the mark of an entry.
		.in_generator = at->minor >= 11 &&
				peek_number(python, frame, at->frame_entry + (at->minor == 11),
					    1) == OWNED_BY_GENERATOR,
	};
	python_identify_code(python, link);
	return frame % 8 == 0 && link->code;
}

// Each call of the evaluation function runs a stretch of frames, and keeps something on the native
// stack: in 3.11 a cframe, and from 3.12 a frame of its own that ends the stretch.
static void copy_state(struct python *python, uint64_t state, bool may_grow,
		       struct python_chain *chain)
{
	const struct python_layout *at = &python->at;
	uint64_t frame = peek_word(python, state, at->thread_frame), cframe = frame;
	if (at->cframe_previous)
		frame = peek_word(python, cframe, at->cframe_frame);
	size_t unanchored = chain->links.len;
	for (size_t steps = 0; frame && chain->status == CHAIN_WHOLE;
	     frame = peek_word(python, frame, at->frame_previous), steps++) {
		// From 3.11 a frame's callers lie just below it.
		if (at->minor >= 11)
			memory_cache_fetch_below(&python->cache, frame);
		uint64_t mark =
			at->frame_entry ? peek_number(python, frame, at->frame_entry, 1) : 0;
		bool is_shim = at->minor >= 12 && mark >= OWNED_BY_C_STACK;
		struct python_link link;
		if (steps == MAX_LINKS)
			chain->status = CHAIN_TOO_LONG;
		else if (!may_grow && chain->links.len == chain->links.cap)
			chain->status = CHAIN_UNREAD;
		else if (!is_shim && !python_read_link(python, frame, &link))
			chain->status = CHAIN_TORN;
		else if (!is_shim)
			vec_push(&chain->links, link);
		if (!is_shim && !(at->minor == 11 && mark))
			continue;
		for (; unanchored < chain->links.len; unanchored++)
			chain->links.at[unanchored].anchor = is_shim ? frame : cframe;
		cframe = is_shim ? 0 : peek_word(python, cframe, at->cframe_previous);
	}
}

void python_copy_chain(struct python *python, int tid, bool may_grow, struct python_chain *chain)
{
	chain->links.len = 0;
	chain->named = false;
	chain->status = CHAIN_WHOLE;
	peek_afresh(python);
	size_t next, end = python_states_of(python, tid, &next);
	for (; next < end; next++) {
		const struct python_state *state = &python->states.at[next];
		// It may have been freed since it was listed.
		if (peek_word(python, state->address, python->at.thread_ident) == state->ident &&
		    peek_word(python, state->address, python->at.thread_interpreter) ==
			    state->interpreter)
			copy_state(python, state->address, may_grow, chain);
	}
}
