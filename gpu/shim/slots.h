// Where functions are in the runtime's tables. hsa_api_trace.h has this for C++ alone, and for one
// release at a time; a test holds these numbers against it.
#pragma once

// clang-format off
#define CORE_SLOTS(X) \
	X(system_get_info, 2) X(iterate_agents, 5) X(agent_get_info, 6) X(queue_create, 7) \
	X(queue_destroy, 9) X(memory_allocate, 33) X(memory_free, 34) X(signal_destroy, 38) \
	X(signal_wait_relaxed, 43) X(signal_wait_scacquire, 44) X(executable_destroy, 84) \
	X(executable_freeze, 86) X(executable_symbol_get_info, 93) X(executable_iterate_symbols, 94)

// As up to ROCm 5.5.
#define EXTENSION_SLOTS(X) \
	X(amd_profiling_set_profiler_enabled, 2) X(amd_profiling_async_copy_enable, 3) \
	X(amd_profiling_get_dispatch_time, 4) X(amd_profiling_get_async_copy_time, 5) \
	X(amd_async_function, 8) X(amd_memory_pool_allocate, 13) X(amd_memory_pool_free, 14) \
	X(amd_memory_async_copy, 15) X(amd_signal_create, 31) X(amd_memory_async_copy_rect, 38)
// clang-format on

enum {
	INTERCEPT_CREATE_SLOT = 35,
	INTERCEPT_REGISTER_SLOT = 36,
	// ROCm 5.6 put in two slots here and changed no version number. Only the size tells.
	COPY_ON_ENGINE_SLOT = 16,
	INSERTED_SLOTS = 2,
	BYTES_WITH_INSERTED_SLOTS = 456,
};
