#include "symbolize/runtimes/rust/reach.h"

#include "core/map.h"
#include "symbolize/runtimes/rust/functions.h"
#include "symbolize/runtimes/rust/threads.h"

// These hold a search to about 20 ms.
enum {
	MAX_OBJECTS = 64, // a bit each
	MAX_THREADS = 64,
	MAX_READS = 8192,
	MAX_BYTES = 4 << 20,
};

// One search serves all waits of a process at one look.
struct census {
	int64_t taken_ns;
	bool is_complete;
	uint64_t objects[MAX_OBJECTS];
	size_t count;
	uint64_t of_statics;
	struct map of_threads; // by id
	size_t reads, bytes;
};

struct trace {
	struct census *census;
	const struct thread_view *thread;
	struct words pending;
	struct map seen;
	uint64_t found;
};

static void scan(struct trace *trace, uint64_t start, uint64_t end)
{
	struct census *census = trace->census;
	census->bytes += end > start ? MIN(end - start, MAX_BYTES + 1) : 0;
	census->is_complete &= ++census->reads <= MAX_READS && census->bytes <= MAX_BYTES;
	if (census->is_complete)
		words_read(trace->thread, start, end, &trace->pending);
}

static const struct thread_view *stack_owner(const struct process_view *process, uint64_t address)
{
	const struct mapping *mapping = maps_find(&process->space->mappings, address);
	vec_each(thread, &process->threads) {
		uint64_t sp = (*thread)->regs.value[DWARF_SP];
		if (mapping && sp >= mapping->start && sp < mapping->end)
			return *thread;
	}
	return NULL;
}

// A small block still counts as in use when it is on one of glibc's quick lists. Since 2.32 its
// link there is mixed with its own address.
static bool is_freed(const struct thread_view *thread, uint64_t block)
{
	uint64_t link = word_at(thread, block) ^ block >> 12;
	const struct mapping *mapping = maps_find(&thread->process->space->mappings, link);
	return !link || (link % 16 == 0 && mapping && mapping->writable &&
			 word_at(thread, link - 8) >> 4 == word_at(thread, block - 8) >> 4);
}

// What is not the start of a block is a borrow of a part of one.
static void follow(struct trace *trace, uint64_t pointer)
{
	enum {
		BORROWED_BYTES = 32
	};
	const struct thread_view *thread = trace->thread;
	const struct thread_view *owner = stack_owner(thread->process, pointer);
	// That frame has returned. Padding carries many such pointers from thread to thread.
	if (owner && pointer < owner->regs.value[DWARF_SP])
		return;
	uint64_t size = owner ? 0 : block_size_at(thread, pointer);
	if (size && is_freed(thread, pointer))
		return;
	uint64_t end = pointer + (size ?: BORROWED_BYTES);
	for (size_t i = 0; i < trace->census->count; i++)
		if (trace->census->objects[i] >= pointer && trace->census->objects[i] < end)
			trace->found |= (uint64_t)1 << i;
	scan(trace, pointer, end);
}

// A hash table's entries lie before its pointer, beside which is one less than their number.
static void follow_table(struct trace *trace, uint64_t pointer, uint64_t mask)
{
	enum {
		MAX_ENTRY_BYTES = 256
	};
	if (pointer % 16 || mask < 3 || mask & (mask + 1) || mask > MAX_BYTES)
		return;
	for (uint64_t entry = 8; entry <= MAX_ENTRY_BYTES; entry += 8) {
		uint64_t entries = (mask + 1) * entry;
		if (block_size_at(trace->thread, pointer - entries) > entries + mask) {
			scan(trace, pointer - entries, pointer);
			return;
		}
	}
}

// Takes what has been scanned so far for the roots.
static uint64_t finish(struct trace *trace)
{
	const struct mappings *mappings = &trace->thread->process->space->mappings;
	for (uint64_t after = 0, word; trace->pending.len && trace->census->is_complete;
	     after = word) {
		word = trace->pending.at[--trace->pending.len];
		for (size_t i = 0; i < trace->census->count; i++)
			trace->found |= (uint64_t)(word == trace->census->objects[i]) << i;
		const struct mapping *mapping =
			could_be_pointer(word) ? maps_find(mappings, word) : NULL;
		bool is_new = false;
		if (mapping && mapping->writable && !mapping->inode)
			map_number(&trace->seen, word, 0, &is_new);
		if (!is_new)
			continue;
		uint64_t before = trace->pending.len ? vec_last(&trace->pending) : 0;
		follow(trace, word);
		follow_table(trace, word, before);
		follow_table(trace, word, after);
	}
	vec_fini(&trace->pending);
	map_fini(&trace->seen);
	return trace->found;
}

static uint64_t trace_thread(struct census *census, const struct thread_view *thread)
{
	struct trace trace = { census, thread, .found = 0 };
	census->is_complete &=
		regs_has(&thread->regs, DWARF_SP) && thread->backtrace.quality != UNWIND_TRUNCATED;
	rust_read_locals(thread, &trace.pending);
	for (unsigned i = 0; i < DWARF_REGISTER_COUNT; i++)
		if (regs_has(&thread->regs, i))
			vec_push(&trace.pending, thread->regs.value[i]);
	scan(&trace, thread->regs.value[DWARF_SP], thread->backtrace.outermost_sp);
	return finish(&trace);
}

static uint64_t trace_statics(struct census *census, const struct thread_view *thread)
{
	struct trace trace = { census, thread, .found = 0 };
	const struct space *space = thread->process->space;
	vec_each(module, &space->held) {
		const struct image *image = module_image(*module);
		uint64_t bias = space_bias_of(space, *module);
		for (size_t i = 0; rust_is_in_module(*module) && i < image->segment_count; i++) {
			const Elf64_Phdr *segment = &image->segments[i];
			uint64_t start = bias + segment->p_vaddr;
			if (segment->p_type == PT_LOAD && segment->p_flags & PF_W)
				scan(&trace, start & -(uint64_t)8, start + segment->p_memsz);
		}
	}
	return finish(&trace);
}

static uint64_t bit_of(const struct census *census, uint64_t address)
{
	for (size_t i = 0; i < census->count; i++)
		if (census->objects[i] == address)
			return (uint64_t)1 << i;
	return 0;
}

static void census_fini(void *census)
{
	map_fini(&((struct census *)census)->of_threads);
}

static const struct census *census_of(const struct thread_view *waiter)
{
	static const struct part part = { sizeof(struct census), census_fini };
	struct process_view *process = waiter->process;
	struct census *census = part_of(&process->parts, &part);
	if (census->count && census->taken_ns == process->context->now->ns)
		return census;
	census_fini(census);
	*census = (struct census){ process->context->now->ns,
				   .is_complete = process->threads.len <= MAX_THREADS };
	vec_each(thread, &process->threads) {
		uint64_t address = (*thread)->wait.in_memory ? (*thread)->wait.address : 0;
		if (address && census->count < MAX_OBJECTS && !bit_of(census, address))
			census->objects[census->count++] = address;
	}
	// The heap has grown since the list was read.
	if (census->is_complete)
		space_refresh(process->space);
	census->of_statics = trace_statics(census, waiter);
	vec_each(thread, &process->threads) {
		uint64_t found = census->is_complete ? trace_thread(census, *thread) : 0;
		if (found)
			map_put(&census->of_threads, (uint64_t)(*thread)->tid, 0, found);
	}
	return census;
}

bool reach_is_known(const struct thread_view *waiter)
{
	const struct census *census = census_of(waiter);
	return census->is_complete && bit_of(census, waiter->wait.address);
}

bool reach_is_global(const struct thread_view *waiter)
{
	const struct census *census = census_of(waiter);
	return census->of_statics & bit_of(census, waiter->wait.address);
}

bool reach_is_from(const struct thread_view *waiter, const struct thread_view *other)
{
	const struct census *census = census_of(waiter);
	return map_get(&census->of_threads, (uint64_t)other->tid, 0) &
	       bit_of(census, waiter->wait.address);
}
