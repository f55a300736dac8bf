// The frames of a stack that tell its story in the user's terms: where it is, and the handler,
// destructor, callback or import that brought it there.
#pragma once

#include "core/profile.h"

enum {
	MAX_STORY_FRAMES = 6
};

struct story_frame {
	const struct frame_row *frame;
	bool is_handler;  // of a signal
	bool is_parents;  // where the process was forked
	bool follows_gap; // frames of the user's were left out just inside it
};

// Innermost first. It is empty if the stack has nothing but its runtimes' native frames.
struct story {
	struct story_frame at[MAX_STORY_FRAMES];
	size_t len;
	bool is_users; // else its frames are a package's, or a language's own
};

struct story story_of(const struct profile *profile, int64_t stack);

// Not just a place in its module.
bool frame_has_name(const struct profile *profile, const struct frame_row *frame);
