#include "symbolize/runtimes/go/reach.h"

enum {
	MAX_SPANS = 1 << 16,
	MAX_OBJECTS = 200000, // which take a tenth of a second or so
	SPAN_PAGE_BYTES = 8192,
	SPAN_IN_USE = 1,
	CLASS_HAS_NO_POINTERS = 1,
	TIMERS_BYTES = 32, // a slice, after a lock in some releases
	CHUNK_WORDS = 2048,
};

#define MAX_SCANNED_BYTES (128 * MIB)

struct heap_span {
	uint64_t start, end, element_bytes;
	bool has_pointers;
};

struct waiter {
	size_t goroutine, next; // the second is an index from 1
};

struct marking {
	struct go *go;
	const struct goroutines *all;
	enum go_reach *out, found; // what is found now gets the second
	VEC(struct heap_span) spans;
	VEC(struct code_range) pending;
	VEC(uint64_t) pending_objects;
	struct map marked, first_waiters; // by an object's start
	VEC(struct waiter) waiters;
	size_t asleep, scanned_bytes;
};

static bool read_spans(struct marking *marking)
{
	struct go *go = marking->go;
	uint64_t slice = go_variable(go, ALL_SPANS), array = go_word(go, slice, 0),
		 count = go_word(go, slice, 8);
	for (uint64_t i = 0; i < count && count <= MAX_SPANS; i++) {
		uint64_t span = go_word(go, array, 8 * (int64_t)i),
			 start = go_word(go, span, go->at.span_start),
			 size = go_word(go, span, go->at.span_element_bytes);
		if (size && go_number(go, span, go->at.span_state, 1) == SPAN_IN_USE)
			vec_push(&marking->spans,
				 { start,
				   start + go_word(go, span, go->at.span_pages) * SPAN_PAGE_BYTES,
				   size,
				   !(go_number(go, span, go->at.span_class, 1) &
				     CLASS_HAS_NO_POINTERS) });
	}
	vec_sort(&marking->spans, compare_leading_u64);
	return marking->spans.len;
}

static const struct heap_span *span_of(const struct marking *marking, uint64_t address)
{
	size_t count =
		address < marking->spans.at[0].start || address >= vec_last(&marking->spans).end
			? 0
			: vec_count_up_to(&marking->spans, address);
	return count && address < marking->spans.at[count - 1].end ? &marking->spans.at[count - 1]
								   : NULL;
}

// What is not on the heap stands for itself.
static uint64_t object_of(const struct marking *marking, uint64_t address)
{
	const struct heap_span *span = span_of(marking, address);
	return span ? address - (address - span->start) % span->element_bytes : address;
}

static void wake(struct marking *marking, size_t index)
{
	const struct goroutine *goroutine = &marking->all->at[index];
	if (marking->out[index] != REACH_NONE)
		return;
	marking->out[index] = marking->found;
	marking->asleep--;
	// The frames that only wait have nothing but their object, and words left over from others.
	const struct go_shape *shape = goroutine->shape;
	bool has_caller = goroutine->target_count && shape->first_caller < shape->frames.len;
	vec_push(&marking->pending,
		 { has_caller ? goroutine->high - shape->frames.at[shape->first_caller].sp
			      : goroutine->sp,
		   goroutine->high });
	each_target(target, marking->all, goroutine)
		vec_push(&marking->pending_objects, target->address);
	vec_push(&marking->pending, { goroutine->address + (uint64_t)marking->go->at.g_defer,
				      goroutine->address + (uint64_t)marking->go->at.g_defer + 8 });
	uint64_t closure = goroutine->address +
			   (uint64_t)(marking->go->at.g_sched + marking->go->at.saved_closure);
	vec_push(&marking->pending, { closure, closure + 8 });
}

static void mark(struct marking *marking, uint64_t address)
{
	const struct heap_span *span = span_of(marking, address);
	uint64_t object = span ? address - (address - span->start) % span->element_bytes : 0;
	bool is_new = false;
	if (span)
		map_number(&marking->marked, object, 0, &is_new);
	if (!is_new)
		return;
	if (span->has_pointers)
		vec_push(&marking->pending, { object, object + span->element_bytes });
	for (size_t next = map_get(&marking->first_waiters, object, 0); next;
	     next = vec_item(&marking->waiters, next - 1)->next)
		wake(marking, vec_item(&marking->waiters, next - 1)->goroutine);
}

// False if that was too much, or could not be read.
static bool mark_pending(struct marking *marking)
{
	uint64_t words[CHUNK_WORDS];
	while (marking->pending.len && marking->asleep) {
		while (marking->pending_objects.len)
			mark(marking, marking->pending_objects.at[--marking->pending_objects.len]);
		struct code_range *range = &vec_last(&marking->pending);
		uint64_t start = range->start;
		size_t size = range->end > start ? MIN(range->end - start, sizeof(words)) : 0;
		range->start += size;
		marking->pending.len -= range->start >= range->end;
		marking->scanned_bytes += size;
		if (marking->marked.len > MAX_OBJECTS ||
		    marking->scanned_bytes > MAX_SCANNED_BYTES ||
		    !cached_read(&marking->go->cache, start, words, size))
			return false;
		for (size_t i = 0; i < size / sizeof(*words); i++)
			mark(marking, words[i]);
	}
	return true;
}

// The runtime's own records lead to every goroutine and to all that it waits on.
static void leave_out(struct marking *marking, uint64_t address)
{
	bool is_new;
	map_number(&marking->marked, object_of(marking, address), 0, &is_new);
}

// With those of goroutines that have ended, and of threads. The end of a stack, which each has, may
// be the start of any object.
static void leave_out_records(struct marking *marking)
{
	struct go *go = marking->go;
	uint64_t slice = go_variable(go, ALL_GOROUTINES),
		 count = MIN(go_word(go, slice, 8), (uint64_t)MAX_OBJECTS);
	for (uint64_t i = 0; i < count; i++)
		leave_out(marking, go_word(go, go_word(go, slice, 0), 8 * (int64_t)i));
	size_t left = MAX_SPANS;
	for (uint64_t m = go_word(go, go_variable(go, ALL_THREADS), 0); m && left--;
	     m = go_word(go, m, go->at.m_next)) {
		leave_out(marking, m);
		leave_out(marking, go_word(go, m, go->at.m_system_g));
	}
}

static bool add_timers(struct marking *marking)
{
	struct go *go = marking->go;
	uint64_t slice = go_variable(go, ALL_PROCESSORS), count = go_word(go, slice, 8);
	for (uint64_t i = 0; i < count && count < MAX_SPANS; i++) {
		uint64_t p = go_word(go, go_word(go, slice, 0), 8 * (int64_t)i);
		leave_out(marking, p);
		vec_push(&marking->pending, { p + (uint64_t)go->at.p_timers,
					      p + (uint64_t)go->at.p_timers + TIMERS_BYTES });
	}
	return marking->pending.len;
}

static void add_goroutine(struct marking *marking, size_t index)
{
	const struct goroutine *goroutine = &marking->all->at[index];
	marking->out[index] = REACH_NONE;
	marking->asleep++;
	each_target(target, marking->all, goroutine) {
		uint64_t object = object_of(marking, target->address);
		leave_out(marking, target->waiter);
		vec_push(&marking->waiters, { index, map_get(&marking->first_waiters, object, 0) });
		map_put(&marking->first_waiters, object, 0, marking->waiters.len);
	}
}

// Neither on the heap nor on its own stack.
static bool awaits_global(const struct marking *marking, const struct goroutine *goroutine)
{
	each_target(target, marking->all, goroutine)
		if (target->address && !span_of(marking, target->address) &&
		    (target->address < goroutine->low || target->address >= goroutine->high))
			return true;
	return false;
}

static bool mark_all(struct marking *marking)
{
	const struct goroutines *all = marking->all;
	const struct go *go = marking->go;
	if (!read_spans(marking) || !add_timers(marking))
		return false;
	leave_out_records(marking);
	for (size_t i = 0; i < all->len; i++)
		add_goroutine(marking, i);
	marking->found = REACH_LIVE;
	for (size_t i = 0; i < all->len; i++)
		if (!awaits_goroutine(&all->at[i]) &&
		    !same_string(all->at[i].state, "select (no cases)"))
			wake(marking, i);
	if (!mark_pending(marking))
		return false;
	marking->found = REACH_GLOBAL;
	vec_push(&marking->pending,
		 { go->tables->data.start + go->bias, go->tables->data.end + go->bias });
	vec_push(&marking->pending,
		 { go->tables->bss.start + go->bias, go->tables->bss.end + go->bias });
	for (size_t i = 0; i < all->len; i++)
		if (awaits_global(marking, &all->at[i]))
			wake(marking, i);
	return mark_pending(marking);
}

void go_find_reach(struct go *go, const struct goroutines *all, enum go_reach *out)
{
	struct marking marking = { go, all, .out = out };
	bool is_whole = !all->has_running && !all->is_cut_short && mark_all(&marking);
	for (size_t i = 0; i < all->len && !is_whole; i++)
		out[i] = out[i] == REACH_LIVE ? REACH_LIVE : REACH_UNKNOWN;
	vec_fini(&marking.spans);
	vec_fini(&marking.pending);
	vec_fini(&marking.pending_objects);
	vec_fini(&marking.waiters);
	map_fini(&marking.marked);
	map_fini(&marking.first_waiters);
}
