// What a blocked Python thread or a suspended task waits for, in Python's own terms.
#pragma once

#include "core/wait.h"
#include "symbolize/runtimes/python/calls.h"

enum python_wait_kind {
	PYTHON_OTHER, // the system call says what it is
	PYTHON_LOCK,
	PYTHON_RLOCK,
	PYTHON_IMPORT,
	PYTHON_JOIN,
	PYTHON_SHUTDOWN,
	PYTHON_QUEUE_GET,
	PYTHON_QUEUE_PUT,
	PYTHON_QUEUE_JOIN,
	PYTHON_EVENT,
	PYTHON_CONDITION,
	PYTHON_SEMAPHORE,
	PYTHON_BARRIER,
	PYTHON_FUTURE,
	PYTHON_FUTURES, // the object is a collection of them
	PYTHON_POOL_RESULT,
	PYTHON_TASK_LOCK,
};

struct python_wait {
	enum python_wait_kind kind;
	const char *call; // of the standard library, such as "Queue.get"; or NULL
	uint64_t object;
};

// NULL for PYTHON_OTHER.
const struct wait_kind *python_wait_kind(enum python_wait_kind kind);

// Whether the standard library has functions that wait in that module. A wait in any other is that
// module's own, whatever called it.
bool python_module_waits(const char *module);

// By the outermost of the library's calls that the stack ends in. *caller gets the index of the one
// that made it.
struct python_wait python_wait_in(struct python *python, const struct python_calls *calls,
				  bool in_memory, size_t *caller);

// `semaphore` is the one that the thread sleeps on, or 0. *name gets the object's variable, if any.
struct python_wait python_decode_wait(struct python *python, int tid, uint64_t semaphore,
				      struct text *name);

// Adds the state of a queue or a barrier, such as ", with 3 items".
void python_describe_state(struct python *python, const struct python_wait *wait, struct text *out);
// What it means if nobody ends such a wait, or NULL if idle programs have it too.
const struct cause *python_wait_cause(enum python_wait_kind kind);

// The ident of the thread that could end the wait, where Python records one; else 0.
uint64_t python_wait_owner(struct python *python, const struct python_wait *wait);
// The address of the object's type, or 0 if it has been freed.
uint64_t python_live_type(struct python *python, uint64_t object);
