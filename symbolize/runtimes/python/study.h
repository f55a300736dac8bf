// What has been read of a Python thread since its latest sighting. Each part is read when it is
// first asked for, since most sightings need none.
#pragma once

#include "symbolize/runtimes/python/interpreter.h"
#include "symbolize/runtimes/python/locks.h"

struct study {
	struct python_wait found;
	struct text note; // for the end of the wait's description
	bool has_calls, has_entered, is_examined;
	struct python_calls calls;
	struct objects entered;
};

struct study *study_of(const struct thread_view *thread);
void study_forget(const struct thread_view *thread);

// Empty for a thread that is not in Python.
const struct python_calls *study_calls(const struct thread_view *thread);
// The locks and other managers whose `with` blocks it is inside.
const struct objects *study_entered(const struct thread_view *thread);
// The same for any calls. For a Condition it adds the lock too, unless they wait on it.
void calls_list_entered(struct python *python, const struct python_calls *calls,
			struct objects *out);

// The frame of pytest's that has the test as its `item`, or NULL.
const struct python_call *study_running_test(const struct thread_view *thread);

// Empties the note, and has the wait's description end in it.
struct text *study_new_note(struct thread_view *thread);
void study_describe(struct thread_view *thread, struct text *out);

// Only during `examine`. The thread that has the ident, or that a Thread or a Process object stands
// for; NULL if there is none, or it is not watched.
struct thread_view *thread_by_ident(struct process_view *process, uint64_t ident);
struct thread_view *thread_of_object(struct process_view *process, uint64_t object);
