// The second unwinder: libunwind-ptrace, run over the same copy of registers and stack as the
// first, so that it never touches the thread.
#include <libunwind-ptrace.h>

#include "symbolize/elf/module_internal.h"
#include "symbolize/unwind/unwind_internal.h"

enum {
	MAX_STEPS = 1 << 16
};

// Exported by libunwind, but only declared in its private headers.
extern int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t, unw_word_t, unw_dyn_info_t *,
					      unw_proc_info_t *, int, void *);

// libunwind-ptrace owns the accessors' argument, so the request has to travel beside it.
static _Thread_local const struct unwind_request *current;
static _Thread_local struct walk located; // the frame that it is stepping out of

// The process may have exited since the sample was taken, but its file is still open.
static bool read_from_module(uint64_t address, unw_word_t *value)
{
	if (!located.module || !located.module->image)
		return false;
	struct cursor bytes = image_at_vaddr(located.module->image, address - located.bias);
	// libunwind reads whole words, and a table may end within one.
	size_t size = MIN(cursor_left(&bytes), sizeof(*value));
	*value = cursor_unsigned(&bytes, size);
	return size;
}

static int access_memory(unw_addr_space_t space, unw_word_t address, unw_word_t *value, int write,
			 void *argument)
{
	if (write)
		return -UNW_EINVAL;
	// Unwind tables are read this way too, and must not count as stack that moved.
	const struct mapping *mapping = maps_find(&current->space->mappings, address);
	bool in_file = mapping && (mapping->inode || mapping->executable);
	bool got = in_file ? memory_read(&current->space->source.memory, address, value,
					 sizeof(*value)) ||
				     read_from_module(address, value)
			   : stack_copy_read(current->stack, address, value);
	return got ? 0 : -UNW_EINVAL;
}

static int access_register(unw_addr_space_t space, unw_regnum_t number, unw_word_t *value,
			   int write, void *argument)
{
	if (write || !regs_has(current->regs, (uint64_t)number))
		return -UNW_EBADREG;
	*value = current->regs->value[number];
	return 0;
}

// libunwind-ptrace 1.6 opens files by name, and misplaces those that lld or mold linked. For such
// a module, point libunwind at the table in memory.
static int find_procedure(unw_addr_space_t space, unw_word_t pc, unw_proc_info_t *info,
			  int need_rules, void *argument)
{
	const struct mapping *mapping = space_code(current->space, pc);
	const struct image *image = mapping ? mapping->module->image : NULL;
	if (!image || !mapping->module->eh_frame.header_table)
		return -UNW_ENOINFO;
	const struct eh_frame *frame = &mapping->module->eh_frame;
	bool page_aligned = mapping->inode && !mapping->deleted && !image->file_offset;
	for (size_t i = 0; i < image->segment_count; i++)
		page_aligned &= !(image->segments[i].p_flags & PF_X) ||
				image->segments[i].p_offset == mapping->offset;
	if (page_aligned && _UPT_find_proc_info(space, pc, info, need_rules, argument) == 0)
		return 0;
	uint64_t header = mapping->bias + frame->header_vaddr;
	unw_dyn_info_t table = {
		.start_ip = mapping->start,
		.end_ip = mapping->end,
		.format = UNW_INFO_FORMAT_REMOTE_TABLE,
		.u.rti = { .segbase = header,
			   .table_len = frame->count,
			   .table_data = header + 12 },
	};
	return UNW_OBJ(dwarf_search_unwind_table)(space, pc, &table, info, need_rules, argument);
}

// What libunwind has cached holds for one list of mappings.
struct cache {
	unw_addr_space_t addresses;
	int64_t mappings_ns;
};

static void cache_fini(void *state)
{
	struct cache *cache = state;
	if (cache->addresses)
		unw_destroy_addr_space(cache->addresses);
}

static struct cache *cache_of(struct space *space)
{
	static const struct part part = { sizeof(struct cache), cache_fini };
	return part_of(&space->parts, &part);
}

static unw_addr_space_t address_space(struct space *space)
{
	struct cache *cache = cache_of(space);
	if (cache->addresses && cache->mappings_ns == space->refreshed_ns)
		return cache->addresses;
	cache_fini(cache);
	unw_accessors_t accessors = _UPT_accessors;
	accessors.access_mem = access_memory;
	accessors.access_reg = access_register;
	accessors.find_proc_info = find_procedure;
	*cache = (struct cache){ unw_create_addr_space(&accessors, 0), space->refreshed_ns };
	if (cache->addresses) // without this a frame costs 165 us, not 1 us
		unw_set_caching_policy(cache->addresses, UNW_CACHE_GLOBAL);
	return cache->addresses;
}

// libunwind returns 0 for a true end and for most failures alike, and silently falls back on the
// frame pointer. So our own rule for each frame says how sure the stack is.
static enum unwind_quality follow(unw_cursor_t *cursor, struct backtrace *out)
{
	struct walk walk = { .space = current->space };
	enum unwind_quality quality = UNWIND_COMPLETE;
	for (int steps = 0; steps < MAX_STEPS; steps++) {
		if (unw_get_reg(cursor, UNW_REG_IP, &walk.regs.value[DWARF_PC]) < 0 ||
		    !walk_locate(&walk, true) || !walk.module)
			break;
		// That may have read the list again.
		const struct cache *cache = cache_of(walk.space);
		if (cache->mappings_ns != walk.space->refreshed_ns)
			unw_flush_cache(cache->addresses, 0, 0);
		unw_get_reg(cursor, UNW_REG_SP, &out->outermost_sp);
		walk.is_caller = walk.rule.kind != RULE_SIGNAL;
		backtrace_add(out,
			      walk.is_caller
				      ? (struct frame){ walk.module,
							walk.vaddr + walk.rule.starts_here,
							out->outermost_sp }
				      : (struct frame){ NULL, MARKER_SIGNAL, out->outermost_sp });
		if (walk.rule.kind == RULE_OUTERMOST)
			return quality;
		if (walk.rule.kind == RULE_NONE || walk.rule.from_code ||
		    !walk.module->eh_frame.header_table)
			quality = UNWIND_INFERRED;
		located = walk;
		if (unw_step(cursor) <= 0)
			break;
	}
	return UNWIND_TRUNCATED;
}

void libunwind_walk(const struct unwind_request *request, struct backtrace *out)
{
	unw_addr_space_t space = address_space(request->space);
	void *handle = _UPT_create(request->tid);
	unw_cursor_t cursor;
	current = request;
	enum unwind_quality quality =
		space && handle && unw_init_remote(&cursor, space, handle) == 0
			? follow(&cursor, out)
			: UNWIND_TRUNCATED;
	current = NULL;
	located.module = NULL;
	if (handle)
		_UPT_destroy(handle);
	out->quality = MIN(out->quality, quality);
	out->lacked_frame_pointer =
		quality != UNWIND_COMPLETE && !regs_has(request->regs, DWARF_FP);
	if (!out->frames.len)
		backtrace_add(out, (struct frame){ .address = MARKER_UNKNOWN_CODE });
}
