#include "report/text/frame_text.h"

#include <ctype.h>
#include <inttypes.h>

#include "core/short_name.h"
#include "symbolize/runtimes/origin.h"

// Where the name starts without a Go package's path, or a Java class's package.
static const char *without_package(const char *name, int64_t kind)
{
	const char *end = NULL;
	if (kind == FRAME_JAVA && strchr(name, '.'))
		end = memrchr(name, '.', (size_t)(strrchr(name, '.') - name));
	else if (kind == FRAME_NATIVE || kind == FRAME_INLINE)
		end = memrchr(name, '/', strcspn(name, "([< "));
	// A module's major version is no name.
	if (end && *end == '/' && end[1] == 'v' && isdigit((unsigned char)end[2]))
		end = memrchr(name, '/', (size_t)(end - name));
	return end && strchr(end, '.') ? end + 1 : name;
}

void frame_add_cut_name(struct text *out, const char *name, int64_t kind, size_t columns)
{
	text_printable_cut(out, strlen(name) > columns ? without_package(name, kind) : name,
			   columns);
}

void frame_add_name(struct text *out, const struct frame_row *frame, size_t columns)
{
	scoped_text name = { 0 };
	if (frame->kind == FRAME_NATIVE || frame->kind == FRAME_INLINE)
		short_name(&name, frame_name(frame));
	else
		text_add(&name, frame_name(frame));
	if (name.len > columns)
		drop_trait(&name);
	frame_add_cut_name(out, text_string(&name), frame->kind, columns);
}

void frame_add_label(struct text *out, const struct frame_row *frame)
{
	frame_add_name(out, frame, 400);
	if (frame->kind != FRAME_PYTHON || !frame->file)
		return;
	text_add(out, " (");
	text_printable_cut(out, path_base(frame->file), 100);
	text_char(out, ')');
}

void frame_add_place(struct text *out, const struct frame_row *frame)
{
	if (!frame->file)
		return;
	text_printable(out, path_base(frame->file));
	if (frame->line > 0)
		text_printf(out, ":%" PRId64, frame->line);
}

// The user's own Python comes before a package's, and that before the standard library's. Above it,
// a native frame counts only if it has a line.
static const struct frame_row *own_frame_with_python(const struct profile *profile, int64_t stack)
{
	const struct frame_row *native = NULL, *python = NULL;
	enum code_origin best = ORIGIN_LIBRARY;
	for (int64_t at = stack; at; at = profile_stack(profile, at)->parent) {
		const struct frame_row *frame = profile_leaf(profile, at);
		enum code_origin origin =
			frame->kind == FRAME_PYTHON ? frame_origin(profile, frame, false) : best;
		if (origin < best) {
			python = frame;
			best = origin;
		}
	}
	for (; python && !native && profile_leaf(profile, stack)->kind != FRAME_PYTHON;
	     stack = profile_stack(profile, stack)->parent) {
		const struct frame_row *frame = profile_leaf(profile, stack);
		if (frame->file && frame->module &&
		    frame_origin(profile, frame, false) == ORIGIN_USER)
			native = frame;
	}
	return native ?: python;
}

const struct frame_row *stack_own_frame(const struct profile *profile, int64_t stack)
{
	const struct frame_row *own = own_frame_with_python(profile, stack);
	if (own)
		return own;
	bool is_static = stack_is_static(profile, stack);
	for (int64_t at = stack; at; at = profile_stack(profile, at)->parent) {
		const struct frame_row *frame = profile_leaf(profile, at);
		enum code_origin origin = frame_origin(profile, frame, is_static);
		if (frame->kind == FRAME_MARKER || origin == ORIGIN_LIBRARY ||
		    origin == ORIGIN_STANDARD || origin == ORIGIN_COLLECTIVE ||
		    (origin == ORIGIN_GLUE && frame->kind == FRAME_JAVA))
			continue;
		// In one module, code with no lines below code with lines is a library that was
		// linked in.
		if (own && frame->module != own->module)
			break;
		if (frame->file)
			return frame;
		own = own ? own : frame;
	}
	for (int64_t at = stack; at && !own; at = profile_stack(profile, at)->parent)
		own = profile_leaf(profile, at)->kind == FRAME_JAVA ? profile_leaf(profile, at)
								    : NULL;
	return own ? own : profile_leaf(profile, stack);
}
