// asyncio's suspended tasks, which are on no thread's stack.
#pragma once

#include "symbolize/runtimes/python/python.h"

struct python_task {
	struct text name;
	struct text awaits; // `task "NAME"`, or the type of a future; empty if it is ready to run
	VEC(struct frame) frames; // its coroutines, innermost first
};

// The task holds during the call only. Returns false if there were too many to list them all.
bool python_each_task(struct python *python, struct python_sites *sites,
		      void (*visit)(const struct python_task *task, void *context), void *context);
