// The Go runtime in one process: where its structs have their fields, by the program's own type
// data, and where its variables are, by the code that uses them.
#pragma once

#include "symbolize/elf/memory_cache.h"
#include "symbolize/runtimes/frames.h"
#include "symbolize/runtimes/go/tables.h"

// Those of a struct that the program lacks, which only the last five may be, are -1.
struct go_layout {
	int64_t g_stack, g_defer, g_m, g_sched, g_syscall_sp, g_syscall_pc, g_status, g_id,
		g_reason, g_creator, g_waiting;
	int64_t saved_sp, saved_pc, saved_g, saved_closure;
	int64_t m_system_g, m_thread, m_user_g, m_next, m_vdso_sp, m_vdso_pc;
	int64_t waiter_g, waiter_element, waiter_next, waiter_channel;
	int64_t channel_capacity, channel_type, channel_receivers;
	int64_t defer_sp, defer_function, defer_next;
	int64_t p_id, p_cache, p_timers;
	int64_t span_start, span_pages, span_element_bytes, span_class, span_state;
	// From 1.26 on, a waiter has its addresses as numbers, behind pointers that may be hidden.
	int64_t hidden_address;
	int64_t poll_fd, poll_reader, poll_writer, poll_self;
};

enum go_variable {
	ALL_GOROUTINES,
	ALL_THREADS,
	ALL_PROCESSORS,
	ALL_SPANS,
	WAIT_REASONS,
	GO_VARIABLE_COUNT,
};

struct go {
	struct process_view *process;
	struct module *module;
	const struct go_tables *tables;
	uint64_t bias;
	struct go_layout at;
	uint64_t variables[GO_VARIABLE_COUNT];
	struct memory_cache cache; // whoever starts to read has it forget
};

// NULL if the process has no Go in it, or none that can be read. It costs nothing to ask again.
struct go *go_of(struct process_view *process);

// Its address, or 0 if it is not found, as before the runtime has started.
uint64_t go_variable(struct go *go, enum go_variable variable);

// Adds the name of the type whose descriptor is there. False if there is none.
bool go_name_type(const struct go *go, uint64_t address, struct text *out);

static inline uint64_t go_word(struct go *go, uint64_t base, int64_t offset)
{
	return cached_word(&go->cache, base, offset);
}

static inline uint64_t go_number(struct go *go, uint64_t base, int64_t offset, size_t size)
{
	return cached_number(&go->cache, base, offset, size);
}
