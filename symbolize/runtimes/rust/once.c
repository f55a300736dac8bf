#include "symbolize/runtimes/rust/once.h"

#include "symbolize/runtimes/rust/functions.h"

enum {
	MAX_SEARCHED_FRAMES = 256,
	MAX_WAITERS = 1024,
};

static const struct cause reentered = {
	"recursive-initialiser", "waits for ", ", which it is running itself",
	"an initialiser must not use its own Once, OnceLock or LazyLock, even through other functions"
};

// The frame keeps its Once in a slot or a register. One that cannot be read may have it.
static bool may_be_for(const struct thread_view *thread, size_t depth, uint64_t once)
{
	scoped_vec struct words words = { 0 };
	words_read(thread, frame_at(thread, depth).sp, frame_at(thread, depth + 1).sp, &words);
	scoped_vec struct frame_states states = { 0 };
	unwind_again(thread->process->space, &thread->regs, &thread->backtrace, depth + 1, &states);
	const struct regs *regs = &states.at[depth].regs;
	for (size_t i = 0; i < CALLEE_SAVED_COUNT; i++)
		vec_push(&words,
			 regs_has(regs, callee_saved[i]) ? regs->value[callee_saved[i]] : once);
	return words_contain(&words, once);
}

// All initialisers run under the one function in which others wait for them.
static bool runs_initialiser(const struct thread_view *other, const struct thread_view *waiter)
{
	size_t end = MIN(other->backtrace.frames.len, MAX_SEARCHED_FRAMES);
	for (size_t depth = other->wait.kind == &wait_once ? other->object.depth + 1 : 1;
	     depth < end; depth++)
		if (rust_function_at(other, depth) == RUST_ONCE &&
		    may_be_for(other, depth, waiter->wait.address))
			return true;
	return false;
}

static const struct object_reader reader = { .is_inside = runs_initialiser };

const struct wait_kind *rust_found_once(struct futex *futex, size_t depth, uint64_t address)
{
	futex->thread->object = (struct wait_object){ &reader, .depth = depth };
	futex->thread->wait.address = address;
	return &wait_once;
}

// Its word is the state in two bits, and a list of nodes on the waiters' stacks.
static bool queues_thread(const struct thread_view *thread, size_t depth, uint64_t address)
{
	enum {
		RUNNING = 2,
		STATE_MASK = 3,
		NEXT_OFFSET = 8
	};
	uint64_t state = word_at(thread, address), node = state & ~(uint64_t)STATE_MASK;
	for (int i = 0;
	     (state & STATE_MASK) == RUNNING && could_be_pointer(node) && i < MAX_WAITERS;
	     i++, node = word_at(thread, node + NEXT_OFFSET))
		if (node >= frame_at(thread, depth).sp && node < frame_at(thread, depth + 1).sp)
			return true;
	return false;
}

const struct wait_kind *rust_try_old_once(struct futex *futex, const struct words *pointers)
{
	size_t depth = rust_find_function(futex->thread, RUST_ONCE, 4);
	vec_each(pointer, pointers)
		if (depth && queues_thread(futex->thread, depth, *pointer))
			return rust_found_once(futex, depth, *pointer);
	return NULL;
}

void rust_examine_once(struct thread_view *thread)
{
	const struct holders *holders = &thread->wait.holders;
	if (thread->object.reader == &reader)
		thread->wait.cause =
			holders->len == 1 && holders->at[0].tid == thread->tid ? &reentered : NULL;
}
