// From a thread's registers and stack to its frames, and how far they can be trusted.
#pragma once

#include "symbolize/elf/space.h"
#include "symbolize/unwind/stack_copy.h"

// A deeper stack keeps half of these at each end.
enum {
	MAX_FRAMES = 8192
};

// Frames that are not code.
enum marker {
	MARKER_UNKNOWN_CODE = 1,
	MARKER_SIGNAL,
	MARKER_CUT,
	MARKER_NOT_STOPPED,
	MARKER_TRANSFER,
	MARKER_YOUNG,
	MARKER_UNREADABLE,
	MARKER_KERNEL,
	MARKER_EXITING,
	MARKER_BETWEEN_SAMPLES,
	MARKER_TOO_SHORT,
	MARKER_COUNT,
};
const char *marker_name(enum marker marker);

// A frame that a runtime has named, such as one of an interpreter.
struct source_site {
	enum frame_kind kind;
	const char *function, *file;
	int line; // 0 if it has none
};

struct frame {
	struct module *module; // the space holds it; NULL for a marker or a source_site
	// In the file, and minus 1 for a caller; or the marker; or the source_site.
	uint64_t address;
	uint64_t sp;
};

static inline const struct source_site *frame_source_site(const struct frame *frame)
{
	return !frame->module && frame->address >= MARKER_COUNT
		       ? (const void *)(uintptr_t)frame->address
		       : NULL;
}

// Innermost first.
struct backtrace {
	VEC(struct frame) frames;
	enum unwind_quality quality;
	bool lacked_frame_pointer; // the stack would be surer with all registers known
	uint64_t outermost_sp;	   // of the last frame reached
	struct regs program_regs;  // if it was in tracing's code; else none is known
};

enum unwinder {
	UNWINDER_LIBDWFL,
	UNWINDER_LIBUNWIND
};

// Adds an outer frame.
void backtrace_add(struct backtrace *backtrace, struct frame frame);

// A walk that has come to a frame which only a runtime can get beyond.
struct crossing {
	enum {
		CROSSING_JIT,	 // the frame is in code that has no file
		CROSSING_SWITCH, // its function may have come from another stack
		CROSSING_LOST,	 // it has been added, and its caller could not be found
	} reason;
	struct frame frame;
	struct stack_copy *stack;
	struct backtrace *backtrace;
	// These are the frame's. A guide that goes on leaves those of the next that it has not
	// added.
	struct regs regs;
	bool is_caller;
};

enum guidance {
	GUIDANCE_NONE, // it has changed nothing
	GUIDANCE_GO_ON,
	GUIDANCE_END,
};

// Unless it gives none, a guide has added the frames that it passed, and lowered the quality.
struct guide {
	enum guidance (*cross)(struct crossing *crossing, void *context);
	void *context;
};

struct unwind_request {
	struct space *space;
	struct stack_copy *stack;
	const struct regs *regs;
	enum unwinder unwinder;
	int tid;	    // libunwind-ptrace finds files through it
	bool wait;	    // for a large module's indexes
	struct guide guide; // may be all zeros; libunwind asks none
};

// False, with nothing in *out, if a module is still being indexed and `wait` is not set.
// Memory that was read live makes no difference to the quality here: the caller knows if it moved.
bool unwind(const struct unwind_request *request, struct backtrace *out);

// What it takes to find a frame's variables. Sampling does not keep this.
struct frame_state {
	struct regs regs;
	uint64_t cfa; // 0 if it is not known
	uint64_t bias;
};

struct frame_states {
	struct frame_state *at;
	size_t len, cap;
};

// Walks a thread that has not moved once more, and gives the states of its innermost `count`
// frames. That of a frame which it does not come to again is all zeros.
void unwind_again(struct space *space, const struct regs *regs, const struct backtrace *backtrace,
		  size_t count, struct frame_states *out);
// The same for one that has gone on, from the copy of its stack.
void unwind_again_in(struct space *space, struct stack_copy *stack, const struct regs *regs,
		     const struct backtrace *backtrace, size_t count, struct frame_states *out);
