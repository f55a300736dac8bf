// A ReentrantLock is its owner, a mutex, how often the owner has it, and a RefCell.
#include "symbolize/runtimes/rust/streams.h"

#include "symbolize/names/demangle.h"
#include "symbolize/runtimes/rust/functions.h"
#include "symbolize/runtimes/rust/threads.h"
#include "symbolize/runtimes/rust/words.h"

enum {
	STDOUT_BUFFER_BYTES = 1024,
	MAX_NESTING = 255, // beyond it, the bytes may be a Mutex's flag and data
};

static const struct cause held_while_waiting = {
	"lock-held-while-waiting", "wants ", ", whose holder keeps it while it waits",
	"println! and eprintln! need the stream's lock: drop the guard from lock() before waiting"
};

// Mapping an owner to its thread takes all threads, which only `examine` has.
struct known_owner {
	uint64_t stored;
	int tid;
};

static const struct part known_part = { .size = sizeof(struct known_owner) };

static int only_thread_like(const struct process_view *process, uint64_t owner)
{
	int tid = 0;
	vec_each(thread, &process->threads) {
		if (!rust_thread_is(*thread, owner))
			continue;
		if (tid)
			return 0;
		tid = (*thread)->own_tid;
	}
	return tid;
}

static struct owner read_owner(struct thread_view *waiter)
{
	struct known_owner *known = part_of(&waiter->parts, &known_part);
	uint64_t stored = word_at(waiter, waiter->object.address);
	if (stored && stored != known->stored) {
		int tid = only_thread_like(waiter->process, stored);
		*known = (struct known_owner){ tid ? stored : 0, tid };
	}
	return (struct owner){ .tid = stored && stored == known->stored ? known->tid : 0 };
}

static const struct object_reader reader = { .owner = read_owner };

// Offsets from the mutex. Up to 1.66 or so, it comes last.
static const struct layout {
	const char *name;
	int owner, cell;
	int buffer; // a vector's capacity and pointer, in either order; or 0
} layouts[] = {
	{ "stdout", -48, -40, -32 },
	{ "stdout", -8, 8, 16 },
	{ "stderr", -8, 8, 0 },
	{ "stderr", -16, -8, 0 },
};

static bool fits(const struct futex *futex, const struct layout *layout)
{
	uint32_t count = futex_word(futex, 4);
	return futex->address % 8 == 0 && count && count <= MAX_NESTING &&
	       futex_pointer(futex, layout->owner) + 1 > 1 &&
	       futex_pointer(futex, layout->cell) + 1 <= 1 &&
	       (!layout->buffer || futex_pointer(futex, layout->buffer) == STDOUT_BUFFER_BYTES ||
		futex_pointer(futex, layout->buffer + 8) == STDOUT_BUFFER_BYTES);
}

const struct wait_kind *rust_try_stream(struct futex *futex)
{
	struct thread_view *thread = futex->thread;
	const struct layout *layout = layouts;
	while (layout < layouts + ARRAY_SIZE(layouts) && !fits(futex, layout))
		layout++;
	if (layout == layouts + ARRAY_SIZE(layouts) || !rust_is_static(thread, futex->address))
		return NULL;
	struct symbol symbol;
	scoped_text variable = { 0 };
	if (space_variable(thread->process->space, futex->address, &symbol))
		demangle_into(&variable, symbol.name);
	if (variable.len && !starts_with(variable.at, "std::io::stdio::"))
		return NULL;
	wait_set_name(&thread->wait, layout->name);
	thread->object = (struct wait_object){ &reader, futex->address + (uint64_t)layout->owner,
					       .is_guessed = !variable.len };
	return futex_found(futex, &wait_stdio_lock, -layout->owner);
}

void rust_examine_stream(struct thread_view *thread)
{
	if (thread->object.reader != &reader)
		return;
	thread->wait.cause = NULL;
	vec_each(other, &thread->process->threads) {
		const struct wait *wait = &(*other)->wait;
		if ((*other)->own_tid == thread->wait.owner && wait->timeout_ns == FOREVER &&
		    (wait_class(wait) == CLASS_WAKE || wait_class(wait) == CLASS_EXIT))
			thread->wait.cause = &held_while_waiting;
	}
}
