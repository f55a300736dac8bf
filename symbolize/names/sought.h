// An object whose name is wanted, and the frames whose variables may lead to it.
#pragma once

#include "symbolize/unwind/unwind.h"

struct live_frame {
	struct frame frame;
	struct frame_state state;
};

struct live_frames {
	struct live_frame *at;
	size_t len, cap;
};

struct sought_object {
	const struct memory_reader *memory;
	uint64_t address;
	const struct live_frames *frames; // of a thread that uses it, innermost first
	// How the names of library types start that lead to it but do not name it, to a NULL; or
	// NULL.
	const char *const *foreign_types;
	bool may_be_number; // else it is of a library's type, and a number there is a stale view of
			    // it
};
