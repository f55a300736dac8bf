// The functions that stand in the runtime's tables while the shim is loaded.
#pragma once

#include "gpu/shim/runtime.h"

// clang-format off
#define HOOKS(X) \
	X(queue_create) X(queue_destroy) X(amd_profiling_set_profiler_enabled) \
	X(queue_add_write_index_scacq_screl) X(queue_add_write_index_scacquire) \
	X(queue_add_write_index_relaxed) X(queue_add_write_index_screlease) \
	X(signal_store_relaxed) X(signal_store_screlease) \
	X(executable_freeze) X(executable_destroy) \
	X(amd_memory_async_copy) X(amd_memory_async_copy_rect) X(amd_profiling_async_copy_enable) \
	X(memory_allocate) X(memory_free) X(amd_memory_pool_allocate) X(amd_memory_pool_free) \
	X(signal_wait_relaxed) X(signal_wait_scacquire) X(signal_destroy)
// clang-format on

#define DECLARE(name) __typeof__(hsa_##name) hook_##name;
HOOKS(DECLARE)
#undef DECLARE
#define DECLARE(name, ...) name##_type hook_##name;
LATER_SLOTS(DECLARE)
#undef DECLARE

// Sends a kernel's name when it is first launched. A program may load 100,000 that it never runs.
void kernel_announce(uint64_t object);
