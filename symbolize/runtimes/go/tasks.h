// Goroutines as tasks.
#pragma once

#include "symbolize/runtimes/runtime.h"

void go_list_tasks(struct process_view *process, const struct task_visitor *visitor);
