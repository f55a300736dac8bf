// asyncio's suspended tasks, which are on no thread's stack.
#pragma once

#include "symbolize/runtimes/python/python.h"
#include "symbolize/runtimes/runtime.h"

// Returns false if there were too many to list them all.
bool python_each_task(struct python *python, struct python_sites *sites,
		      const struct task_visitor *visitor);
