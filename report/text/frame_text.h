// How frames are shown to people.
#pragma once

#include "core/profile.h"

static inline const char *frame_name(const struct frame_row *frame)
{
	return frame->function ? frame->function : "[unknown]";
}

// By which a search finds it.
static inline const char *frame_module_term(const struct profile *profile,
					    const struct frame_row *frame)
{
	return frame->kind == FRAME_KERNEL ? "[kernel]" : profile_frame_module(profile, frame);
}

// Equal for the frames of one line of one function.
static inline uint64_t frame_line_key(const struct frame_row *frame)
{
	const uint64_t parts[] = { (uintptr_t)frame->function, (uintptr_t)frame->file,
				   (uint64_t)frame->line };
	return hash_bytes(parts, sizeof(parts));
}

// The short name, made printable and cut to `columns`.
void frame_add_name(struct text *out, const struct frame_row *frame, size_t columns);

// The same for a picture. A Python function has its file too, since many are called forward or run.
void frame_add_label(struct text *out, const struct frame_row *frame);
// "bank.c:31", made printable, or nothing.
void frame_add_place(struct text *out, const struct frame_row *frame);

// The innermost frame that is the program's own and not its runtime's, else the innermost; or NULL.
const struct frame_row *stack_own_frame(const struct profile *profile, int64_t stack);

// For a name that was made from a frame of that kind. If it is too long, its package goes first.
void frame_add_cut_name(struct text *out, const char *name, int64_t kind, size_t columns);
