// The ROCm runtime in a process, and the threads that wait in it.
#pragma once

#include "gpu/queues.h"
#include "symbolize/unwind/unwind.h"

struct process;
struct thread;

struct gpu_runtime {
	const struct module *module;
	uint64_t debug_list;
};

struct watched_queue {
	struct gpu_queue now;
	int64_t since_ns; // from when it has been as it is
};

struct process_gpu {
	size_t modules_checked;
	VEC(struct gpu_runtime) runtimes;
	bool runtime_ran; // else it is only mapped
	bool has_shim;
	VEC(struct watched_queue) queues;
	int64_t scanned_ns, next_scan_ns, bound_ns;
};

// Looks among the modules that have been bound since the last call. A runtime is told by what it
// exports, since programs bring renamed copies.
void gpu_find_runtimes(struct process *process);
// Makes the thread's wait one for a GPU, where it is. That can be so of a running thread too.
void gpu_wait_decode(struct thread *thread);
// Whether the thread, which is not the runtime's own, waits anywhere inside the runtime or HIP.
bool gpu_is_awaited_by(const struct thread *thread);
// For a process that ends: says so if it used a runtime that the shim never saw.
void gpu_note_missing_shim(struct process *process);
