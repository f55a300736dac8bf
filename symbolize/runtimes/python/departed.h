// The threads, workers, tasks and futures that Python still knows of, and that have ended.
#pragma once

#include "symbolize/runtimes/runtime.h"

void python_list_departures(struct process_view *process, const struct departure_visitor *visitor);

// For a forked process: whether it has objects for threads that were running in its parent.
bool python_lost_threads_in_fork(struct process_view *process);
