// What each suspended task of asyncio waits for, and which other tasks could end that.
#pragma once

#include "symbolize/runtimes/runtime.h"

// False if there are too many to visit them all.
bool python_each_task(struct process_view *process, const struct task_visitor *visitor);
