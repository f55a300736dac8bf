#include "symbolize/runtimes/jvm/vm.h"

enum {
	MAX_ENTRIES = 1 << 13,
	MAX_NAME_BYTES = 128,
};

// Each with the names that releases have for it, of which the first that is there counts.
#define AT(member) offsetof(struct jvm_layout, member)
// clang-format off
static const struct field {
	size_t member;
	const char *names[3];
} fields[] = {
	{ AT(major_version), { "Abstract_VM_Version::_vm_major_version" } },
	{ AT(flags), { "JVMFlag::flags" } },
	{ AT(flag_count), { "JVMFlag::numFlags" } },
	{ AT(flag_bytes), { "JVMFlag" } },
	{ AT(flag_name), { "JVMFlag::_name" } },
	{ AT(flag_value), { "JVMFlag::_addr" } },
	{ AT(heap), { "Universe::_collectedHeap" } },
	{ AT(heap_collections), { "CollectedHeap::_total_collections" } },
	{ AT(heap_is_collecting), { "CollectedHeap::_is_stw_gc_active", "CollectedHeap::_is_gc_active" } },
	{ AT(oop_base), { "CompressedOops::_base", "CompressedOops::_narrow_oop._base", "Universe::_narrow_oop._base" } },
	{ AT(oop_shift), { "CompressedOops::_shift", "CompressedOops::_narrow_oop._shift", "Universe::_narrow_oop._shift" } },
	{ AT(class_base), { "CompressedKlassPointers::_base", "CompressedKlassPointers::_narrow_klass._base", "Universe::_narrow_klass._base" } },
	{ AT(class_shift), { "CompressedKlassPointers::_shift", "CompressedKlassPointers::_narrow_klass._shift", "Universe::_narrow_klass._shift" } },
	{ AT(mirror_class), { "java_lang_Class::_klass_offset" } },
	{ AT(thread_object), { "JavaThread::_threadObj" } },
	{ AT(thread_os), { "JavaThread::_osthread", "Thread::_osthread" } },
	{ AT(thread_anchor), { "JavaThread::_anchor" } },
	{ AT(thread_stack_base), { "JavaThread::_stack_base", "Thread::_stack_base" } },
	{ AT(thread_stack_bytes), { "JavaThread::_stack_size", "Thread::_stack_size" } },
	{ AT(thread_wanted_monitor), { "JavaThread::_current_pending_monitor", "Thread::_current_pending_monitor" } },
	{ AT(thread_waiting_monitor), { "JavaThread::_current_waiting_monitor", "Thread::_current_waiting_monitor" } },
	{ AT(os_thread_id), { "OSThread::_thread_id" } },
	{ AT(anchor_sp), { "JavaFrameAnchor::_last_Java_sp" } },
	{ AT(anchor_pc), { "JavaFrameAnchor::_last_Java_pc" } },
	{ AT(anchor_fp), { "JavaFrameAnchor::_last_Java_fp" } },
	{ AT(wrapper_anchor), { "JavaCallWrapper::_anchor" } },
	{ AT(monitor_object), { "ObjectMonitor::_object" } },
	{ AT(monitor_owner), { "ObjectMonitor::_owner" } },
	{ AT(code_heaps), { "CodeCache::_heaps" } },
	{ AT(array_length), { "GrowableArrayBase::_len", "GenericGrowableArray::_len" } },
	{ AT(array_data), { "GrowableArray<int>::_data" } },
	{ AT(code_memory), { "CodeHeap::_memory" } },
	{ AT(code_map), { "CodeHeap::_segmap" } },
	{ AT(code_segment_shift), { "CodeHeap::_log2_segment_size" } },
	{ AT(space_low), { "VirtualSpace::_low" } },
	{ AT(space_high), { "VirtualSpace::_high" } },
	{ AT(block_bytes), { "HeapBlock" } },
	{ AT(blob_name), { "CodeBlob::_name" } },
	{ AT(blob_bytes), { "CodeBlob::_size" } },
	{ AT(blob_frame_words), { "CodeBlob::_frame_size" } },
	{ AT(blob_frame_complete), { "CodeBlob::_frame_complete_offset" } },
	{ AT(compiled_method), { "nmethod::_method", "CompiledMethod::_method" } },
	{ AT(compiled_id), { "nmethod::_compile_id" } },
	{ AT(compiled_points), { "nmethod::_scopes_pcs_offset" } },
	{ AT(compiled_scopes_end), { "nmethod::_scopes_data_offset", "nmethod::_dependencies_offset" } },
	{ AT(compiled_original_pc), { "nmethod::_orig_pc_offset" } },
	{ AT(point_bytes), { "PcDesc" } },
	{ AT(point_pc), { "PcDesc::_pc_offset" } },
	{ AT(point_scope), { "PcDesc::_scope_decode_offset" } },
	{ AT(interpreter), { "AbstractInterpreter::_code" } },
	{ AT(stubs_start), { "StubQueue::_stub_buffer" } },
	{ AT(stubs_bytes), { "StubQueue::_buffer_limit" } },
	{ AT(entry_return), { "StubRoutines::_call_stub_return_address" } },
	{ AT(method_body), { "Method::_constMethod" } },
	{ AT(body_pool), { "ConstMethod::_constants" } },
	{ AT(body_name), { "ConstMethod::_name_index" } },
	{ AT(body_code_bytes), { "ConstMethod::_code_size" } },
	{ AT(body_flags), { "ConstMethod::_flags._flags", "ConstMethod::_flags" } },
	{ AT(body_bytes), { "ConstMethod" } },
	{ AT(has_lines), { "ConstMethodFlags::_misc_has_linenumber_table", "ConstMethod::_has_linenumber_table" } },
	{ AT(pool_class), { "ConstantPool::_pool_holder" } },
	{ AT(pool_bytes), { "ConstantPool" } },
	{ AT(symbol_length), { "Symbol::_length" } },
	{ AT(symbol_text), { "Symbol::_body" } },
	{ AT(class_name), { "Klass::_name" } },
	{ AT(class_super), { "Klass::_super" } },
	{ AT(class_mirror), { "Klass::_java_mirror" } },
	{ AT(class_layout), { "Klass::_layout_helper" } },
	{ AT(class_pool), { "InstanceKlass::_constants" } },
	{ AT(class_fields), { "InstanceKlass::_fieldinfo_stream", "InstanceKlass::_fields" } },
	{ AT(class_init_state), { "InstanceKlass::_init_state" } },
	{ AT(class_init_thread), { "InstanceKlass::_init_thread" } },
	{ AT(being_initialised), { "InstanceKlass::being_initialized" } },
	{ AT(array_bytes), { "Array<u1>::_data" } },
	{ AT(thread_list), { "ThreadsSMRSupport::_java_thread_list" } },
	{ AT(list_length), { "ThreadsList::_length" } },
	{ AT(list_threads), { "ThreadsList::_threads" } },
	{ AT(first_thread), { "Threads::_thread_list" } },
	{ AT(thread_next), { "JavaThread::_next" } },
	{ AT(thread_lock_stack), { "JavaThread::_lock_stack" } },
	{ AT(lock_stack_top), { "LockStack::_top" } },
	{ AT(lock_stack_base), { "LockStack::_base[0]" } },
	{ AT(thread_owner_id), { "JavaThread::_monitor_owner_id" } },
	{ AT(monitor_stack_locker), { "ObjectMonitor::_stack_locker" } },
	{ AT(blob_code), { "CodeBlob::_code_begin" } },
	{ AT(blob_code_offset), { "CodeBlob::_code_offset" } },
	{ AT(blob_data_offset), { "CodeBlob::_data_offset" } },
	{ AT(blob_mutable), { "CodeBlob::_mutable_data" } },
	{ AT(blob_relocation_bytes), { "CodeBlob::_relocation_size" } },
	{ AT(compiled_scopes), { "CompiledMethod::_scopes_data_begin" } },
	{ AT(compiled_scopes_offset), { "nmethod::_scopes_data_offset" } },
	{ AT(compiled_immutable), { "nmethod::_immutable_data" } },
	{ AT(compiled_metadata), { "nmethod::_metadata_offset" } },
	{ AT(pool_source), { "ConstantPool::_source_file_name_index" } },
	{ AT(class_source), { "InstanceKlass::_source_file_name_index" } },
	{ AT(class_field_count), { "InstanceKlass::_java_fields_count" } },
};
// clang-format on

struct search {
	size_t modules_seen;
	const struct module *module;
	uint64_t bias;
	bool is_open, is_hopeless;
	struct jvm jvm;
};

static void search_fini(void *search)
{
	memory_cache_fini(&((struct search *)search)->jvm.cache);
}

static struct search *search_in(struct process_view *process)
{
	static const struct part part = { sizeof(struct search), search_fini };
	struct search *search = part_of(&process->parts, &part);
	while (!search->module && process->space &&
	       search->modules_seen < process->space->held.len) {
		const struct module *module = process->space->held.at[search->modules_seen++];
		if (module_image(module) &&
		    same_string(path_base(module_path(module)), "libjvm.so"))
			search->module = module;
	}
	return search;
}

const struct module *jvm_module(struct process_view *process)
{
	return search_in(process)->module;
}

static const char *string_at(const struct search *search, uint64_t address)
{
	struct cursor bytes = image_at_vaddr(module_image(search->module), address - search->bias);
	return address ? cursor_string(&bytes) : NULL;
}

// The value of a variable such as gHotSpotVMStructEntryArrayStride.
static uint64_t exported(struct search *search, const char *table, const char *rest)
{
	char name[MAX_NAME_BYTES];
	format_array(name, "gHotSpotVM%s%s", table, rest);
	uint64_t vaddr = image_exported_symbol(module_image(search->module), name);
	return vaddr ? jvm_word(&search->jvm, vaddr + search->bias, 0) : 0;
}

// Maps the two parts of each name to its value plus 1. Only a struct's entries have a second part.
static void read_table(struct search *search, const char *table, const char *name_column,
		       const char *value_column, size_t value_bytes, struct map *values)
{
	struct jvm *jvm = &search->jvm;
	uint64_t entry = exported(search, table, "s"),
		 stride = exported(search, table, "EntryArrayStride");
	int64_t name_at = (int64_t)exported(search, table, name_column),
		value_at = (int64_t)exported(search, table, value_column),
		field_at = (int64_t)exported(search, table, "EntryFieldNameOffset"),
		address_at = (int64_t)exported(search, table, "EntryAddressOffset");
	const char *name;
	for (size_t left = MAX_ENTRIES;
	     left-- && (name = string_at(search, jvm_word(jvm, entry, name_at))); entry += stride) {
		const char *field =
			field_at ? string_at(search, jvm_word(jvm, entry, field_at)) : NULL;
		uint64_t address = address_at ? jvm_word(jvm, entry, address_at) : 0;
		map_put(values, hash_bytes(name, strlen(name)),
			field ? hash_bytes(field, strlen(field)) : 0,
			(address ?: jvm_number(jvm, entry, value_at, value_bytes)) + 1);
	}
}

static int64_t value_named(const struct map *values, const char *name)
{
	const char *colons = strstr(name, "::");
	uint64_t found = colons ? map_get(values, hash_bytes(name, (size_t)(colons - name)),
					  hash_bytes(colons + 2, strlen(colons + 2)))
				: 0;
	found = (found ?: map_get(values, hash_bytes(name, strlen(name)), 0)) - 1;
	return found >> 47 ? -1 : (int64_t)found;
}

static bool read_layout(struct search *search)
{
	scoped(map_fini) struct map values = { 0 };
	read_table(search, "Struct", "EntryTypeNameOffset", "EntryOffsetOffset", 8, &values);
	read_table(search, "Type", "EntryTypeNameOffset", "EntrySizeOffset", 8, &values);
	read_table(search, "IntConstant", "EntryNameOffset", "EntryValueOffset", 4, &values);
	bool is_whole = true;
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		int64_t *value = (int64_t *)((char *)&search->jvm.at + field->member);
		*value = -1;
		for (size_t i = 0; i < ARRAY_SIZE(field->names) && field->names[i] && *value < 0;
		     i++)
			*value = value_named(&values, field->names[i]);
		is_whole &= *value >= 0 || field->member >= AT(thread_list);
	}
	return is_whole;
}

static bool is_set(struct search *search, const char *name)
{
	struct jvm *jvm = &search->jvm;
	uint64_t flag = jvm_variable(jvm, jvm->at.flags, 8);
	for (size_t left = MIN(jvm_variable(jvm, jvm->at.flag_count, 8), (uint64_t)MAX_ENTRIES);
	     left--; flag += (uint64_t)jvm->at.flag_bytes)
		if (same_string(string_at(search, jvm_word(jvm, flag, jvm->at.flag_name)), name))
			return jvm_number(jvm, jvm_word(jvm, flag, jvm->at.flag_value), 0, 1);
	return false;
}

enum opening {
	OPENED,
	TOO_EARLY,
	UNKNOWN_LAYOUT,
};

static enum opening open_jvm(struct search *search, struct process_view *process)
{
	struct jvm *jvm = &search->jvm;
	search->bias = space_bias_of(process->space, search->module);
	jvm->process = process;
	jvm->cache.memory = &process->space->source.memory;
	memory_cache_resize(&jvm->cache, MANY_LINES / 8);
	if (!read_layout(search))
		return UNKNOWN_LAYOUT;
	// It runs a few stubs before it has made its interpreter, by when its flags are final.
	if (!jvm_variable(jvm, jvm->at.interpreter, 8))
		return TOO_EARLY;
	jvm->version = (int)jvm_variable(jvm, jvm->at.major_version, 4);
	if (jvm->version != 11 && jvm->version < 17)
		return UNKNOWN_LAYOUT;
	jvm->has_narrow_oops = is_set(search, "UseCompressedOops");
	jvm->has_compact_headers = is_set(search, "UseCompactObjectHeaders");
	jvm->has_narrow_classes = is_set(search, "UseCompressedClassPointers");
	// These two move objects while the program runs.
	const char *collector = is_set(search, "UseZGC")	    ? "ZGC"
				: is_set(search, "UseShenandoahGC") ? "Shenandoah"
								    : NULL;
	jvm->has_readable_heap = !collector;
	if (collector)
		notes_add(
			process->context->notes, "jvm-heap-unreadable",
			"psamp cannot read objects under %s, so Java threads lack their full names, and locks their owners; `jcmd %d Thread.print -l` has both, if the JVM still answers",
			collector, process->pid);
	return OPENED;
}

struct jvm *jvm_of(struct process_view *process, bool has_started)
{
	struct search *search = search_in(process);
	struct jvm *jvm = &search->jvm;
	if (!search->module || search->is_hopeless)
		return NULL;
	bool is_new_tick = jvm->cached_ns != process->context->now->ns;
	jvm->cached_ns = process->context->now->ns;
	if (is_new_tick)
		memory_cache_forget(&jvm->cache);
	if (search->is_open || (!is_new_tick && !has_started))
		return search->is_open ? jvm : NULL;
	enum opening opening = open_jvm(search, process);
	search->is_open = opening == OPENED;
	uint8_t byte;
	// One that has just ended cannot be read either.
	search->is_hopeless = opening == UNKNOWN_LAYOUT && has_started &&
			      memory_read(jvm->cache.memory, search->bias, &byte, 1);
	if (search->is_hopeless)
		notes_add(
			process->context->notes, "jvm-unreadable",
			"%s is no JVM that psamp can read (it reads HotSpot 11, and 17 to 25), so its stacks are native only; `jstack %d` shows its Java frames, if the JVM still answers",
			module_path(search->module), process->pid);
	return search->is_open ? jvm : NULL;
}

// Each byte adds 6 bits, and one below 192 is the last. From 20 on, each is 1 more, so none is 0.
uint32_t jvm_stream_next(struct jvm *jvm, uint64_t *address)
{
	uint32_t sum = 0;
	for (unsigned shift = 0; shift <= 24; shift += 6) {
		uint32_t byte = (uint32_t)jvm_number(jvm, (*address)++, 0, 1);
		sum += (byte - (jvm->version >= 20 && byte)) << shift;
		if (byte < 192)
			break;
	}
	return sum;
}
