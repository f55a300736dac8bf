// The tasks of asyncio.
#pragma once

#include "symbolize/runtimes/python/calls.h"
#include "symbolize/runtimes/runtime.h"

// Appends at most that many. Before 3.14 those that have ended are among them.
void python_list_tasks(struct python *python, size_t limit, struct objects *tasks);

// The coroutines that a task is suspended in. None if it is running or has ended.
void python_read_task(struct python *python, uint64_t task, struct python_calls *calls);
void python_name_task(struct python *python, uint64_t task, struct text *name);
// The future that it is to be woken by, or 0 if it is ready to run.
uint64_t python_task_waiter(struct python *python, uint64_t task);
// The ident of the thread that runs its loop, or 0.
uint64_t python_task_runner(struct python *python, uint64_t task);
// Whether it has been told to end, and has not taken that back. Python counts that from 3.11.
bool python_task_was_cancelled(struct python *python, uint64_t task);

struct task_end {
	uint64_t coroutine, exception, traceback;
	bool was_cancelled;
};

bool python_task_has_ended(struct python *python, uint64_t task, struct task_end *end);
