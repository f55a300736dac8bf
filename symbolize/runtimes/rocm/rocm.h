// The ROCm runtime in a process, and the threads that wait in it. The sampler's part for GPUs reads
// its queues, and so needs more of it than other runtimes give.
#pragma once

#include "symbolize/runtimes/runtime.h"

struct rocm_copy {
	const struct module *module;
	uint64_t debug_list;
};

struct rocm {
	size_t modules_checked;
	VEC(struct rocm_copy) copies;
	bool has_run; // else it is only mapped
};

// As of the modules that have been bound so far. A runtime is told by what it exports, since
// programs bring renamed copies.
struct rocm *rocm_of(const struct process_view *process);

// Whether the thread, which is not the runtime's own, waits anywhere inside the runtime or HIP.
bool rocm_is_awaited_by(const struct thread_view *thread, bool spins);
