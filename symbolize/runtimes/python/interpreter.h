// The Python interpreter in a process, as the sampler uses it. docs/python.md has the methods.
#pragma once

#include "symbolize/runtimes/python/python.h"

struct capture;
struct process;
struct thread;

// In place of the count of a GIL's changes of hands, before the interpreter has been found.
#define GIL_UNREAD UINT64_MAX

struct process_python {
	struct python *python; // NULL until one is found
	size_t modules_checked;
	int64_t listed_tick, refreshed_tick;
	int64_t gil_changed_ns;
	int64_t next_bind_ns;
};

// The process's interpreter as of this tick, or NULL.
struct python *interpreter_of(struct process *process);

// Before the thread is held: makes room for its frames, so that copying them allocates nothing.
void interpreter_prepare(struct capture *capture);
// While it is held. Only code that has not been seen before is named now.
void interpreter_copy(struct capture *capture);
// For a capture that has to wait before it is unwound.
void interpreter_name_frames(struct capture *capture);
// Adds the Python frames to a native stack, or to a marker. Returns whether they had to be read
// after the thread was let go.
bool interpreter_add_frames(struct capture *capture, struct backtrace *backtrace);

// Gives the thread the name that Python has for it now.
void interpreter_name_thread(struct thread *thread);
