#include "symbolize/runtimes/parties.h"

#include "core/map.h"
#include "symbolize/runtimes/futex.h"

const struct cause cause_left_by_fork = {
	"left-by-fork", "is in a forked child and waits for ",
	", but the threads that it counts on exist only in the parent",
	"fork copies only the calling thread: fork before others are started, or exec or _exit in the child"
};

// Taken once in a look, as thousands of threads may ask.
struct census {
	bool is_taken;
	int64_t look_ns;
	bool main_waits;
	struct map sleepers_by_word;
};

static void census_fini(void *state)
{
	map_fini(&((struct census *)state)->sleepers_by_word);
}

static const struct census *census_of(const struct process_view *process)
{
	static const struct part part = { sizeof(struct census), census_fini };
	struct census *census = part_of(&process->parts, &part);
	if (census->is_taken && census->look_ns == process->context->now->ns)
		return census;
	census_fini(census);
	*census = (struct census){ true, process->context->now->ns, .main_waits = true };
	vec_each(entry, &process->threads) {
		const struct thread_view *thread = *entry;
		enum wait_class class = wait_class(&thread->wait);
		if (thread->is_main)
			census->main_waits = class != CLASS_NONE && class != CLASS_OUTSIDE;
		uint64_t word = thread->call.args[0];
		if (thread->wait.kind && thread->call.number == SYS_futex)
			map_put(&census->sleepers_by_word, word, 0,
				map_get(&census->sleepers_by_word, word, 0) + 1);
	}
	return census;
}

bool parties_main_waits(const struct process_view *process)
{
	return census_of(process)->main_waits;
}

uint32_t parties_asleep_on(const struct process_view *process, uint64_t word)
{
	return (uint32_t)map_get(&census_of(process)->sleepers_by_word, word, 0);
}

struct counted {
	uint32_t missing, needed;
	struct cause cause;
	char after[64];
};

struct counted_list {
	struct counted **at;
	size_t len, cap;
};

static void counted_list_fini(void *state)
{
	struct counted_list *list = state;
	vec_each(counted, list)
		free(*counted);
	vec_fini(list);
}

// Equal causes are one, as that is how the judge tells who has the same.
static const struct cause *cause_with(const struct process_view *process, uint32_t missing,
				      uint32_t needed)
{
	enum {
		MAX_COUNTED = 256 // a latch may count down from any number
	};
	static const struct part part = { sizeof(struct counted_list), counted_list_fini };
	static const struct cause uncounted = {
		"missing-party", "waits at ", ", which not all of its parties have come to",
		"make its count match the threads, and let each arrive on every path, early returns and errors too"
	};
	struct counted_list *list = part_of(&process->parts, &part);
	vec_each(known, list)
		if ((*known)->missing == missing && (*known)->needed == needed)
			return &(*known)->cause;
	if (!missing || list->len == MAX_COUNTED)
		return &uncounted;
	struct counted *counted = must_malloc(sizeof(*counted));
	*counted = (struct counted){ missing, needed, .cause = uncounted };
	counted->cause.after = counted->after;
	if (needed)
		format_array(counted->after, ", which still lacks %u of its %u parties", missing,
			     needed);
	else
		format_array(counted->after, ", which still lacks %u arrival%s", missing,
			     plural(missing));
	vec_push(list, counted);
	return &counted->cause;
}

void parties_blame_missing(struct thread_view *thread, uint32_t missing, uint32_t needed)
{
	thread->wait.cause = parties_main_waits(thread->process)
				     ? cause_with(thread->process, missing, needed)
				     : NULL;
}

void parties_describe(uint32_t arrived, uint32_t needed, struct text *out)
{
	if (arrived && arrived < needed && needed < MAX_TID)
		text_printf(out, " (%u of %u are there)", arrived, needed);
}
