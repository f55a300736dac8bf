// The interpreter in a process, kept up to date from tick to tick. docs/python.md has the methods.
#pragma once

#include "symbolize/runtimes/python/python.h"
#include "symbolize/runtimes/runtime.h"

// In place of the count of a GIL's changes of hands, before the interpreter has been found.
#define GIL_UNREAD UINT64_MAX

// The process's interpreter as of this tick, or NULL.
struct python *interpreter_of(struct process_view *process);

// When a GIL was last seen to have changed hands.
int64_t interpreter_gil_changed_ns(const struct process_view *process);
// How often that had happened just before the copy was made.
uint64_t interpreter_gil_switches(const struct thread_copy *copy);

// The frames in a copy that has been unwound.
const struct python_chain *interpreter_chain(const struct thread_copy *copy);

// Whether the thread had Python frames when it was last seen.
bool interpreter_runs_in(const struct thread_view *thread);

extern const struct frame_reader interpreter_frames;
