// Where functions are in the runtime's tables. hsa_api_trace.h has this for C++ alone, and for one
// release at a time; a test holds these numbers against it.
#pragma once

// clang-format off
#define CORE_SLOTS(X) \
	X(system_get_info, 2) X(iterate_agents, 5) X(agent_get_info, 6) X(queue_create, 7) \
	X(queue_destroy, 9) X(queue_load_write_index_relaxed, 14) X(queue_add_write_index_scacq_screl, 21) \
	X(queue_add_write_index_scacquire, 22) X(queue_add_write_index_relaxed, 23) \
	X(queue_add_write_index_screlease, 24) X(memory_allocate, 33) X(memory_free, 34) \
	X(signal_destroy, 38) X(signal_store_relaxed, 41) X(signal_store_screlease, 42) \
	X(signal_wait_relaxed, 43) X(signal_wait_scacquire, 44) X(executable_destroy, 84) \
	X(executable_freeze, 86) X(executable_symbol_get_info, 93) X(executable_iterate_symbols, 94)

// As up to ROCm 5.5.
#define EXTENSION_SLOTS(X) \
	X(amd_profiling_set_profiler_enabled, 2) X(amd_profiling_async_copy_enable, 3) \
	X(amd_profiling_get_dispatch_time, 4) X(amd_profiling_get_async_copy_time, 5) \
	X(amd_memory_pool_allocate, 13) X(amd_memory_pool_free, 14) X(amd_memory_async_copy, 15) \
	X(amd_signal_create, 31) X(amd_memory_async_copy_rect, 38)

// Those that only later runtimes have. The last two come after ROCm 7.0.
#define LATER_SLOTS(X) \
	X(copy_on_engine, 16) X(counted_queue_acquire, 76) X(described_queue_create, 86)
// clang-format on

enum {
	// ROCm 5.6 put in two slots here and changed no version number. Only the size tells.
	FIRST_INSERTED_SLOT = 16,
	INSERTED_SLOTS = 2,
	BYTES_WITH_INSERTED_SLOTS = 456,
	// From early 2026 on.
	BYTES_WHEN_HIP_READS_BACK = 648,
	// The table of the newest runtime whose source, and whose HIP's, has been read.
	MOST_KNOWN_BYTES = 760,
};
