// Puts each Python frame just inside the native frame that runs it.
#include "symbolize/runtimes/python/objects.h"

// A chain that was read after the native stack may have frames this far below it.
#define LATE_REACH_BYTES (256 * KIB)

struct placed {
	size_t before; // the index of a native frame, or their number
	size_t order;
	uint64_t anchor;
	const struct source_site *site;
};

struct placements {
	struct placed *at;
	size_t len, cap;
};

bool python_is_in_stack(const struct python *python, const struct backtrace *backtrace)
{
	vec_each(frame, &backtrace->frames)
		if (frame->module == python->module)
			return true;
	return false;
}

// This needs no symbols, and survives a native stack that is cut short.
static void place_by_anchors(const struct backtrace *native, struct placements *placements)
{
	const struct frame *frames = native->frames.at;
	size_t count = native->frames.len, at = 0;
	vec_each(placed, placements) {
		// The frames of a subinterpreter lie among those of the one that entered it.
		if (placed > placements->at && placed->anchor < placed[-1].anchor)
			at = 0;
		while (at + 1 < count && !(placed->anchor < frames[at + 1].sp &&
					   placed->anchor + LATE_REACH_BYTES > frames[at].sp))
			at++;
		placed->before = at + 1 < count ? at : count;
	}
}

static bool evaluates(struct python *python, const struct frame *frame)
{
	struct symbol symbol;
	if (frame->module != python->module)
		return false;
	// A part that the compiler moved away has only its name to go by.
	return module_function_start(frame->module, frame->address) ==
		       python->evaluate - python->bias ||
	       (module_symbol(frame->module, frame->address, &symbol) &&
		starts_with(symbol.name, "_PyEval_EvalFrameDefault"));
}

// Until 3.10, each call of the evaluation function runs one frame. The innermost call may not have
// begun its frame yet, so a whole stack is counted from the other end.
static void place_by_counting(struct python *python, const struct backtrace *native,
			      struct placements *placements)
{
	scoped_vec VEC(size_t) calls = { 0 };
	for (size_t i = 0; i < native->frames.len; i++)
		if (evaluates(python, &native->frames.at[i]))
			vec_push(&calls, i);
	bool is_whole = native->quality >= UNWIND_INFERRED && calls.len;
	for (size_t i = 0; i < placements->len; i++) {
		size_t outside = placements->len - i, call = !is_whole ? i
							     : outside > calls.len
								     ? 0
								     : calls.len - outside;
		placements->at[i].before = call < calls.len ? calls.at[call] : native->frames.len;
	}
}

static int compare_placed(const void *first, const void *second)
{
	const struct placed *a = first, *b = second;
	return a->before != b->before ? COMPARE(a->before, b->before) : COMPARE(a->order, b->order);
}

bool python_merge(struct python *python, struct python_chain *chain, struct source_sites *sites,
		  struct backtrace *backtrace)
{
	scoped_vec struct placements placements = { 0 };
	python_name_chain(python, chain, sites);
	if (chain->status == CHAIN_TORN) {
		static const struct source_site torn = { FRAME_MARKER,
							 .function = "[Python frames unreadable]" };
		vec_push(&backtrace->frames, { .address = (uintptr_t)&torn });
		return false;
	}
	vec_each(link, &chain->links)
		if (link->site)
			vec_push(&placements, { .order = placements.len,
						.anchor = link->anchor,
						.site = link->site });
	if (python->at.minor >= 11)
		place_by_anchors(backtrace, &placements);
	else if (placements.len)
		place_by_counting(python, backtrace, &placements);
	vec_sort(&placements, compare_placed);

	size_t native = backtrace->frames.len, to = native + placements.len;
	vec_extend(&backtrace->frames, to);
	struct frame *frames = backtrace->frames.at;
	while (placements.len) {
		const struct placed *last = &placements.at[--placements.len];
		while (native > last->before)
			frames[--to] = frames[--native];
		frames[--to] = (struct frame){ .address = (uintptr_t)last->site };
	}
	if (chain->status == CHAIN_TOO_LONG) {
		vec_push(&backtrace->frames, { .address = MARKER_CUT });
		backtrace->quality = UNWIND_TRUNCATED;
	}
	return true;
}
