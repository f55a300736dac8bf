// Whose code a stored frame is. Reports ask this to find the user's own line in a stack. It goes by
// the profile's rows alone, so it serves a zip of any age on any machine.
#pragma once

#include "core/profile.h"

// If several runtimes know a frame, the last of these counts.
enum code_origin {
	ORIGIN_USER,
	ORIGIN_PACKAGE,	 // one that was installed for an interpreter, or a dependency
	ORIGIN_LANGUAGE, // an interpreter's standard library, or a part of it with a purpose
	ORIGIN_IMPORT,	 // the part of that which finds and runs a module
	ORIGIN_BIRTH,	 // of a forked worker: the frames outside it are what its parent was doing
	ORIGIN_STANDARD, // Go's library or the JDK, but for their plain locks and waits
	ORIGIN_LIBRARY,	 // a native runtime
	ORIGIN_GLUE,	 // how an interpreter gets from one of its frames to the next
	ORIGIN_COLLECTIVE, // the call with which a rank waits for others
};

// What a frame says of its thread's dealings with other ranks.
struct rank_frame {
	bool is_library; // for parallel jobs
	bool is_call;	 // it is one of that library's public functions, so `operation` is known
	enum rank_operation operation;
};

// A frame as a runtime gets it. What is not known is "".
struct stored_frame {
	int64_t kind;
	const char *function, *file;
	const char *module, *module_name; // its path, and the last part of that
	const char *interpreter;
	// Only in such a program may a C function's name speak for a library, as nothing else can.
	bool is_in_static_program;
};

// Whether the stack has no frame in a shared library.
bool stack_is_static(const struct profile *profile, int64_t stack);

enum code_origin frame_origin(const struct profile *profile, const struct frame_row *frame,
			      bool is_in_static_program);

// From 2.41 on, glibc makes the system call of read(), poll() and their like in these.
static inline bool frame_is_call_helper(const struct frame_row *frame)
{
	const char *name = frame->function ?: "";
	return starts_with(name, "__syscall_cancel") ||
	       same_string(name, "__internal_syscall_cancel");
}

struct rank_frame frame_among_ranks(const struct profile *profile, const struct frame_row *frame);
