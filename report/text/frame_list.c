#include "report/text/frame_list.h"

#include <inttypes.h>

#include "report/text/frame_text.h"
#include "symbolize/runtimes/origin.h"

static bool is_librarys(const struct look *look, int64_t stack)
{
	if (!stack || fold_leaf(&look->fold, stack)->kind == FRAME_MARKER)
		return false;
	enum code_origin origin = frame_origin(look->profile, fold_leaf(&look->fold, stack), false);
	return origin == ORIGIN_LIBRARY || origin == ORIGIN_STANDARD;
}

// Of a run of frames in a native runtime, the outermost is what the program called, and the rest is
// plumbing. So is all that starts a thread. Returns the first frame from there on that is neither.
static int64_t skip_plumbing(const struct look *look, int64_t stack, bool is_innermost)
{
	int64_t at = stack, named = stack;
	for (; is_librarys(look, at); at = fold_parent(&look->fold, at))
		named = at;
	bool is_start = !at || (!fold_parent(&look->fold, at) &&
				same_string(fold_leaf(&look->fold, at)->function, "_start"));
	return !is_start ? named : is_innermost ? stack : 0;
}

void write_frame_list(struct text *out, const struct look *look, int64_t stack, bool in_full)
{
	const struct fold *fold = &look->fold;
	scoped_vec VEC(int64_t) depths = { 0 };
	scoped_vec VEC(const struct frame_row *) frames = { 0 };
	int64_t top = fold->shown[stack], next = in_full ? top : skip_plumbing(look, top, true);
	// A stack that is all a library's has nothing else to show.
	in_full |= next == top && is_librarys(look, top) && !skip_plumbing(look, top, false);
	size_t width = 0;
	scoped_text name = { 0 };
	for (int64_t at = top, depth = 0; at && next; at = fold_parent(fold, at), depth++) {
		if (at != next)
			continue;
		next = in_full ? fold_parent(fold, at)
			       : skip_plumbing(look, fold_parent(fold, at), false);
		vec_push(&depths, depth);
		vec_push(&frames, fold_leaf(fold, at));
		text_truncate(&name, 0);
		frame_add_name(&name, fold_leaf(fold, at), 200);
		width = MAX(width, MIN(utf8_length(name.at), 48));
	}
	for (size_t i = 0; i < frames.len; i++) {
		const struct frame_row *frame = frames.at[i];
		const char *module = frame->kind == FRAME_PYTHON ? "Python"
				     : frame->kind == FRAME_JAVA ? "Java"
				     : frame->kind == FRAME_SHELL
					     ? "shell"
					     : profile_frame_module(look->profile, frame);
		text_printf(out, "    #%-3" PRId64 " ", depths.at[i]);
		size_t start = out->len;
		frame_add_name(out, frame, 200);
		if (module) {
			text_pad(out, start, width);
			text_add(out, "  ");
			frame_add_place(out, frame);
			text_add(out, frame->file ? " (" : "(");
			text_printable(out,
				       frame->kind == FRAME_INLINE ? "inlined" : path_base(module));
			text_char(out, ')');
		}
		text_char(out, '\n');
	}
}
