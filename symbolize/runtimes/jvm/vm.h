// HotSpot in one process. It describes its own structs, in tables that it exports for debuggers.
#pragma once

#include "symbolize/elf/memory_cache.h"
#include "symbolize/runtimes/frames.h"

// Offsets, sizes and the addresses of variables. What a release lacks is -1.
struct jvm_layout {
	int64_t major_version, flags, flag_count, flag_bytes, flag_name, flag_value;
	int64_t heap, heap_collections, heap_is_collecting;
	int64_t oop_base, oop_shift, class_base, class_shift, mirror_class;

	int64_t thread_object, thread_os, thread_anchor, thread_stack_base, thread_stack_bytes,
		thread_wanted_monitor, thread_waiting_monitor, os_thread_id;
	int64_t anchor_sp, anchor_pc, anchor_fp, wrapper_anchor, monitor_object, monitor_owner;

	int64_t code_heaps, array_length, array_data, code_memory, code_map, code_segment_shift,
		space_low, space_high, block_bytes;
	int64_t blob_name, blob_bytes, blob_frame_words, blob_frame_complete;
	int64_t compiled_method, compiled_id, compiled_points, compiled_scopes_end,
		compiled_original_pc, point_bytes, point_pc, point_scope;
	int64_t interpreter, stubs_start, stubs_bytes, entry_return;

	int64_t method_body, body_pool, body_name, body_code_bytes, body_flags, body_bytes,
		has_lines;
	int64_t pool_class, pool_bytes, symbol_length, symbol_text;
	int64_t class_name, class_super, class_mirror, class_layout, class_pool, class_fields,
		class_init_state, class_init_thread, being_initialised, array_bytes;

	// From here on, a release has one of several.
	int64_t thread_list, list_length, list_threads, first_thread, thread_next;
	int64_t thread_lock_stack, lock_stack_top, lock_stack_base, thread_owner_id,
		monitor_stack_locker;
	int64_t blob_code, blob_code_offset, blob_data_offset, blob_mutable, blob_relocation_bytes;
	int64_t compiled_scopes, compiled_scopes_offset, compiled_immutable, compiled_metadata;
	int64_t pool_source, class_source, class_field_count;
};

struct jvm {
	struct process_view *process;
	struct jvm_layout at;
	int version;
	bool has_narrow_oops, has_narrow_classes, has_compact_headers;
	bool has_readable_heap;
	struct memory_cache cache; // it forgets at each tick
	int64_t cached_ns;
};

// Its libjvm.so, or NULL. It costs nothing to ask again.
const struct module *jvm_module(struct process_view *process);

// NULL if the process has no JVM, or one that cannot be read or has not started yet. If
// `has_started`, the caller has seen it run code, and so there is no use in trying again.
struct jvm *jvm_of(struct process_view *process, bool has_started);

static inline uint64_t jvm_number(struct jvm *jvm, uint64_t base, int64_t offset, size_t size)
{
	return offset == -1 ? 0 : cached_number(&jvm->cache, base, offset, size);
}

static inline uint64_t jvm_word(struct jvm *jvm, uint64_t base, int64_t offset)
{
	return jvm_number(jvm, base, offset, sizeof(uint64_t));
}

static inline uint64_t jvm_variable(struct jvm *jvm, int64_t address, size_t size)
{
	return address == -1 ? 0 : cached_number(&jvm->cache, (uint64_t)address, 0, size);
}

// The integer at *address, in the coding of its streams, and steps past it.
uint32_t jvm_stream_next(struct jvm *jvm, uint64_t *address);
