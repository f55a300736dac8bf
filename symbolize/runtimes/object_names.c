#include "symbolize/runtimes/object_names.h"

#include <inttypes.h>

#include "core/map.h"
#include "symbolize/elf/memory_cache.h"
#include "symbolize/names/variables.h"
#include "symbolize/runtimes/futex.h"

enum {
	MAX_FRAMES_SEARCHED = 48,
	// At one look at one process, for locks and for the rest: so many are always searched for,
	// and more while there is time. Others have their turn at the next look.
	MIN_SEARCHES = 4,
	MAX_SEARCHES = 16,
};

#define SEARCH_CPU_NS (50 * MILLISECOND)

// What is known of a thread's last wait that lasted.
struct known_name {
	uint64_t address, place;
	struct text name; // empty if it has none
	bool is_ambiguous;
};

static void known_name_fini(void *known)
{
	text_fini(&((struct known_name *)known)->name);
}

static const struct part known_part = { sizeof(struct known_name), known_name_fini };

struct look {
	int64_t time_ns;
	struct map named; // from an address to a waiter that knows its name
	int searches[2];
	int64_t cpu_ns;
};

static void look_fini(void *look)
{
	map_fini(&((struct look *)look)->named);
}

// A later sighting at the same place may have more registers.
static uint64_t place_of(const struct thread_view *thread)
{
	size_t count = MIN(thread->backtrace.frames.len, MAX_FRAMES_SEARCHED);
	return hash_bytes(thread->backtrace.frames.at, count * sizeof(struct frame)) ^
	       thread->regs.known;
}

// NULL if what the thread has is of another wait.
static struct known_name *known_of(const struct thread_view *thread)
{
	struct known_name *known = part_of(&thread->parts, &known_part);
	return known->address && known->address == thread->wait.address &&
			       known->place == place_of(thread)
		       ? known
		       : NULL;
}

static struct look *look_of(struct process_view *process)
{
	static const struct part part = { sizeof(struct look), look_fini };
	struct look *look = part_of(&process->parts, &part);
	if (look->time_ns == process->context->now->ns)
		return look;
	look_fini(look);
	*look = (struct look){ .time_ns = process->context->now->ns };
	vec_each(thread, &process->threads) {
		const struct known_name *known = known_of(*thread);
		if (known && known->name.len)
			map_put(&look->named, known->address, 0, (uint64_t)(*thread)->tid);
	}
	return look;
}

static const struct known_name *known_by_other(const struct thread_view *thread)
{
	int tid = (int)map_get(&look_of(thread->process)->named, thread->wait.address, 0);
	if (!tid || tid == thread->tid)
		return NULL;
	vec_each(other, &thread->process->threads)
		if ((*other)->tid == tid && (*other)->wait.address == thread->wait.address)
			return known_of(*other);
	return NULL;
}

static void list_frames(const struct thread_view *thread, struct live_frames *out)
{
	scoped_vec struct frame_states states = { 0 };
	size_t count = MIN(thread->backtrace.frames.len, MAX_FRAMES_SEARCHED);
	unwind_again(thread->process->space, &thread->regs, &thread->backtrace, count, &states);
	for (size_t depth = 0; depth < count; depth++) {
		struct frame frame = frame_at(thread, depth);
		if (frame.module && !frame_is_in_system(frame) && states.at[depth].regs.known)
			vec_push(out, { frame, states.at[depth] });
	}
}

static enum naming search(struct thread_view *thread, struct text *name)
{
	struct space *space = thread->process->space;
	scoped_vec struct live_frames frames = { 0 };
	// A search reads the same few pointers thousands of times.
	scoped(memory_cache_fini) struct memory_cache cache = { .memory = &space->source.memory };
	struct memory_reader memory = memory_cache_reader(&cache);
	struct sought_object sought = { &memory, thread->wait.address, &frames,
					thread->object.foreign_types,
					thread->wait.kind == &wait_futex };
	struct symbol symbol;
	const struct mapping *code = space_variable(space, sought.address, &symbol);
	// A runtime may have a better name than the symbol's.
	if (code)
		futex_variable_name(&symbol, name);
	if (thread->wait.name && (!code || !starts_with(thread->wait.name, text_string(name))))
		return NAMING_NONE;
	struct frame owner = { .module = code ? code->module : NULL };
	uint64_t bias = code ? code->bias : 0;
	if (frame_is_in_system(owner) || frame_is_in_file(owner, "ld-"))
		return NAMING_NONE;
	list_frames(thread, &frames);
	return code ? variables_name_part(&sought, owner.module, bias, symbol.start, name)
		    : variables_name_through(&sought, name);
}

static void apply(struct thread_view *thread, const struct known_name *known)
{
	scoped_text name = { 0 };
	text_add(&name, text_string(&known->name));
	if (known->is_ambiguous)
		text_printf(&name, " at 0x%" PRIx64, known->address);
	if (known->name.len)
		wait_set_name(&thread->wait, name.at);
}

// Two threads in one function may each wait for their own `to->lock`.
static void tell_apart(struct thread_view *thread, struct known_name *known)
{
	vec_each(other, &thread->process->threads) {
		struct known_name *its = part_of(&(*other)->parts, &known_part);
		if (its->address == known->address || !same_string(its->name.at, known->name.at) ||
		    !known_of(*other))
			continue;
		known->is_ambiguous = its->is_ambiguous = true;
		apply(*other, its);
	}
}

static bool learn(struct thread_view *thread, struct known_name *known)
{
	text_truncate(&known->name, 0);
	struct look *look = look_of(thread->process);
	const struct known_name *others = known_by_other(thread);
	known->is_ambiguous = others && others->is_ambiguous;
	if (others) {
		text_add(&known->name, text_string(&others->name));
		return true;
	}
	int searches = look->searches[wait_class(&thread->wait) == CLASS_LOCK]++;
	if (searches >= (look->cpu_ns < SEARCH_CPU_NS ? MAX_SEARCHES : MIN_SEARCHES))
		return false;
	look->cpu_ns -= clock_ns(CLOCK_THREAD_CPUTIME_ID);
	enum naming naming = search(thread, &known->name);
	look->cpu_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID);
	if (naming == NAMING_FOUND) {
		map_put(&look->named, thread->wait.address, 0, (uint64_t)thread->tid);
		tell_apart(thread, known);
	} else {
		text_truncate(&known->name, 0);
	}
	return naming != NAMING_LATER;
}

// An interpreter's own variables mean nothing to its user.
static bool is_in_interpreter(const struct thread_view *thread)
{
	vec_each(frame, &thread->backtrace.frames)
		if (frame_source_site(frame))
			return true;
	return false;
}

void object_names_examine(struct thread_view *thread)
{
	const struct wait *wait = &thread->wait;
	if (!wait->in_memory || !wait->address || wait->role == ROLE_HOUSEKEEPING ||
	    (wait_class(wait) != CLASS_LOCK && wait_class(wait) != CLASS_WAKE) ||
	    is_in_interpreter(thread))
		return;
	struct known_name *known = known_of(thread);
	if (!known) {
		known = part_of(&thread->parts, &known_part);
		known->address = wait->address;
		known->place = place_of(thread);
		if (!learn(thread, known))
			known->address = 0;
	}
	apply(thread, known);
}
