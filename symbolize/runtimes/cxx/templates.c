#include "symbolize/runtimes/cxx/templates.h"

#include <inttypes.h>

#include "core/map.h"
#include "symbolize/names/demangle.h"
#include "symbolize/runtimes/control_block.h"
#include "symbolize/runtimes/glibc/condition.h"
#include "symbolize/runtimes/parties.h"

// clang-format off
static const struct wait_kind
	future = { "future", CLASS_WAKE, "waits for", "the future", .waker = WAKER_THREAD_OR_HANDLER },
	latch = { "latch", CLASS_WAKE, "waits at", "the latch", .waker = WAKER_THREAD_OR_HANDLER },
	atomic = { "atomic-wait", CLASS_WAKE, "waits for a change of", "the atomic", .waker = WAKER_THREAD_OR_HANDLER };
// clang-format on

enum {
	OWN_FRAMES = 10, // unoptimised, from syscall() out to the program's call
	// In libstdc++'s shared state: after a pointer to its methods and one to its result.
	STATUS_OFFSET = 16,
	ASYNC_THREAD_OFFSET = 32,
};

static const struct object_reader future_reader;

const struct wait_kind *cxx_try_future(struct futex *futex)
{
	static const uint32_t not_ready_and_awaited = 1U << 31;
	if (!futex->is_from_outside_libc || futex->value != not_ready_and_awaited ||
	    futex->is_private || futex->address % 8 ||
	    futex_pointer(futex, -STATUS_OFFSET) < PAGE_BYTES || futex_word(futex, 4) % 256 > 1 ||
	    futex_word(futex, 8) >= PAGE_BYTES)
		return NULL;
	const struct mapping *memory =
		maps_find(&futex->thread->process->space->mappings, futex->address);
	if (memory && memory->shared)
		return NULL;
	futex->thread->wait.shared = false;
	futex->thread->object.reader = &future_reader;
	return futex_found(futex, &future, STATUS_OFFSET);
}

// NULL for a promise, and once the thread has ended.
static const struct thread_view *find_async_thread(const struct thread_view *waiter)
{
	uint64_t block = 0;
	if (waiter->object.reader != &future_reader ||
	    !view_read(waiter, waiter->wait.address + ASYNC_THREAD_OFFSET, &block, sizeof(block)))
		return NULL;
	int tid = control_block_thread_id(&waiter->process->space->source.memory, block);
	vec_each(other, &waiter->process->threads)
		if (tid && (*other)->own_tid == tid)
			return *other;
	return NULL;
}

// With a timeout it is a common way to sleep until told to stop, and has no cause. A server may
// wait for a promise that a signal handler fulfils, which `waker` tells.
static void examine_future(struct thread_view *thread)
{
	static const struct cause unfulfilled = {
		"unfulfilled-promise", "waits for ", ", whose promise no thread is going to fulfil",
		"see that a thread is there to run its job, and sets a value or an exception on every path; never wait in a pool's thread for work queued to that pool"
	};
	static const struct cause locked_out = { "wait-cycle", "waits for ",
						 ", whose task cannot get a lock",
						 "release the lock before waiting" };
	struct wait *wait = &thread->wait;
	const struct thread_view *task = find_async_thread(thread);
	wait->certainty = CERTAINTY_LIKELY;
	wait->cause = NULL;
	if (task) {
		view_add_holder(thread, task);
		wait->cause = wait_class(&task->wait) == CLASS_LOCK ? &locked_out : NULL;
	} else if (wait->timeout_ns == FOREVER && glibc_counts_on_parent(thread)) {
		wait->cause = &cause_left_by_fork;
	} else if (wait->timeout_ns == FOREVER && parties_main_waits(thread->process)) {
		wait->cause = &unfulfilled;
	}
}

// clang-format off
static const struct {
	const struct wait_kind *kind;
	const char *const *prefixes;
} kinds[] = {
	{ &latch, NAMES("latch::") },
	{ &wait_barrier, NAMES("barrier<", "__tree_barrier<", "__barrier_base<") },
	{ &wait_semaphore, NAMES("counting_semaphore<", "__atomic_semaphore::", "__atomic_semaphore_base::") },
	{ &future, NAMES("__assoc_sub_state::", "__assoc_state<") },
	{ &atomic, NAMES("__atomic_wait_address", "__detail::__platform_wait<", "__libcpp_atomic_wait(") },
};
// clang-format on

static const struct wait_kind *kind_of_function(const char *function)
{
	const char *name = function_without_type(function ?: "");
	if (!starts_with(name, "std::"))
		return NULL;
	name += starts_with(name, "std::__1::") ? strlen("std::__1::") : strlen("std::");
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (symbol_has_prefix_among(name, kinds[i].prefixes))
			return kinds[i].kind;
	return NULL;
}

// The others are built on atomics.
static const struct wait_kind *outer_of(const struct wait_kind *inner,
					const struct wait_kind *outer)
{
	return inner && inner != &atomic ? inner : outer ?: inner;
}

// Inlined functions have names only in DWARF. It is used if it is at hand and quick to open.
static const struct wait_kind *look_up_kind(struct frame frame)
{
	enum {
		MAX_DWARF_BYTES = 64 * MIB
	};
	const Elf64_Shdr *dwarf = image_section(module_image(frame.module), ".debug_info");
	if (!dwarf || dwarf->sh_flags & SHF_COMPRESSED || dwarf->sh_size > MAX_DWARF_BYTES) {
		scoped_text name = { 0 };
		demangle_into(&name, frame_function(frame));
		return kind_of_function(name.at);
	}
	scoped(strings_fini) struct strings strings = { 0 };
	scoped_vec struct name_list names = { 0 };
	module_name_address(frame.module, frame.address, &strings, &names);
	const struct wait_kind *kind = NULL;
	for (size_t i = names.len; i--;)
		kind = outer_of(kind, kind_of_function(names.at[i].function));
	return kind;
}

static const struct wait_kind *kind_of_frame(struct frame frame)
{
	static const struct part part = { sizeof(struct map), map_fini_part };
	if (!frame.module || !module_image(frame.module))
		return NULL;
	struct map *known = module_part(frame.module, &part);
	const struct wait_kind *kind = map_get_pointer(known, frame.address, 0);
	if (!kind) {
		kind = look_up_kind(frame) ?: &wait_futex;
		map_put_pointer(known, frame.address, 0, kind);
	}
	return kind == &wait_futex ? NULL : kind;
}

// Waits for anything but an int share a table of words, which is no name for them.
static bool sleeps_in_table(const struct thread_view *thread)
{
	struct symbol variable;
	return space_variable(thread->process->space, thread->call.args[0], &variable) &&
	       symbol_is(variable.name, "_ZZNSt8__detail18__waiter_pool_base6_S_forEPKvE3__w");
}

// libstdc++ never marks these futexes as private, and libc++ makes the call from its own file.
static const struct wait_kind *kind_by_names(const struct thread_view *thread)
{
	size_t first = frames_leave_system(thread);
	bool is_in_libcxx = frame_is_in_file(frame_at(thread, first), "libc++.");
	bool is_bare = thread->wait.kind == &wait_futex && futex_is_from_outside_libc(thread);
	if (is_in_libcxx ? !is_bare && thread->wait.kind != &wait_condition
			 : !is_bare || thread->call.args[1] & FUTEX_PRIVATE_FLAG)
		return NULL;
	const struct wait_kind *kind = NULL;
	for (size_t depth = first; depth < first + OWN_FRAMES && (!kind || kind == &atomic);
	     depth++)
		kind = outer_of(kind, kind_of_frame(frame_at(thread, depth)));
	return kind ?: sleeps_in_table(thread) ? &atomic : NULL;
}

// libstdc++'s: how many it needs, its tickets, and how many have dropped out. Then come its
// completion function and its phase, whose address picks the word in the table.
struct barrier {
	uint64_t needed, tickets;
	int64_t dropped;
};

// Its address, or 0.
static uint64_t barrier_with_phase(const struct thread_view *thread, uint64_t phase)
{
	enum {
		TABLE_ROWS = 16,
		ROW_BYTES = 128,
		MAX_COMPLETION_BYTES = 32,
		TICKET_BYTES = 64
	};
	struct symbol table;
	uint64_t word = thread->call.args[0], last = phase - phase % 8 - sizeof(struct barrier);
	if (!space_variable(thread->process->space, word, &table) ||
	    phase / 4 % TABLE_ROWS != (word - table.start) / ROW_BYTES)
		return 0;
	for (uint64_t at = last; last - at <= MAX_COMPLETION_BYTES; at -= 8) {
		struct barrier barrier;
		if (view_read(thread, at, &barrier, sizeof(barrier)) && is_count(barrier.needed) &&
		    barrier.tickets >= PAGE_BYTES && barrier.tickets % TICKET_BYTES == 0 &&
		    -(uint64_t)barrier.dropped < barrier.needed)
			return at;
	}
	return 0;
}

static bool is_phase(const struct thread_view *thread, uint64_t address)
{
	return barrier_with_phase(thread, address);
}

// `object.address` is the barrier's, or 0.
static void find_barrier(struct thread_view *thread)
{
	uint64_t phase = frames_find_pointer(thread, OWN_FRAMES, is_phase);
	if (!phase)
		return;
	thread->wait.address = thread->object.address = barrier_with_phase(thread, phase);
	futex_name_variable(thread);
}

static void examine_barrier(struct thread_view *thread)
{
	struct barrier barrier = { 0 };
	uint32_t there = parties_asleep_on(thread->process, thread->call.args[0]);
	bool is_counted = thread->object.address &&
			  view_read(thread, thread->object.address, &barrier, sizeof(barrier)) &&
			  is_count(barrier.needed) && there < barrier.needed;
	parties_blame_missing(thread, is_counted ? (uint32_t)barrier.needed - there : 0,
			      (uint32_t)barrier.needed);
}

// libstdc++ sleeps on the count itself. 0 if it is not known.
static uint32_t count_of_latch(const struct thread_view *thread)
{
	uint32_t count = 0;
	if (!(thread->call.args[1] & FUTEX_PRIVATE_FLAG))
		view_read(thread, thread->wait.address, &count, sizeof(count));
	return count <= INT32_MAX ? count : 0;
}

static void describe(struct thread_view *waiter, struct text *out)
{
	struct barrier barrier;
	if (waiter->wait.kind == &wait_barrier && waiter->object.address &&
	    view_read(waiter, waiter->object.address, &barrier, sizeof(barrier)))
		text_printf(out, " (it needs %" PRIu64 ")", barrier.needed);
	uint32_t count = waiter->wait.kind == &latch ? count_of_latch(waiter) : 0;
	if (count)
		text_printf(out, " (its count is %u)", count);
}

void cxx_examine_template(struct thread_view *thread)
{
	static const struct object_reader reader = { .describe = describe };
	struct wait *wait = &thread->wait;
	const struct wait_kind *kind = kind_by_names(thread);
	if (kind) {
		wait->kind = kind;
		thread->object.reader = &reader;
		if (sleeps_in_table(thread)) {
			wait_set_name(wait, NULL);
			wait->address = 0;
		}
		if (kind == &wait_barrier)
			find_barrier(thread);
	}
	if (wait->kind == &future)
		examine_future(thread);
	else if (wait->kind == &latch)
		parties_blame_missing(thread, count_of_latch(thread), 0);
	else if (wait->kind == &wait_barrier && thread->object.reader == &reader)
		examine_barrier(thread);
}
