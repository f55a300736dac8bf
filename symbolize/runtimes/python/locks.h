// What a blocked Python thread waits for, in Python's own terms.
#pragma once

#include "symbolize/runtimes/python/python.h"

enum python_wait_kind {
	PYTHON_OTHER, // the system call says what it is
	PYTHON_LOCK,
	PYTHON_RLOCK,
	PYTHON_IMPORT,
	PYTHON_JOIN,
	PYTHON_SHUTDOWN,
	PYTHON_QUEUE,
	PYTHON_EVENT,
	PYTHON_CONDITION,
	PYTHON_SEMAPHORE,
	PYTHON_BARRIER,
	PYTHON_FUTURE,
};

struct python_wait {
	enum python_wait_kind kind;
	const char *call; // of the standard library, such as "queue.Queue.get"; or NULL
	uint64_t object;
};

// `semaphore` is the one that the thread sleeps on, or 0. *name gets the object's variable, if any.
struct python_wait python_decode_wait(struct python *python, int tid, uint64_t semaphore,
				      struct python_sites *sites, struct text *name);

// The ident of the thread that could end the wait, where Python records one; else 0.
uint64_t python_wait_owner(struct python *python, const struct python_wait *wait);
// The address of the object's type, or 0 if it has been freed.
uint64_t python_live_type(struct python *python, uint64_t object);
