#include "symbolize/runtimes/rust/scope.h"

#include "symbolize/runtimes/rust/functions.h"

const struct wait_kind rust_scope = { "join", CLASS_EXIT, "waits for",
				      .noun = "the threads of its scope" };

enum {
	THREAD_BYTES = 64, // from the start of a Thread's allocation to its futex, at most
	MAX_SCOPED_THREADS = 256,
};

// An Arc of how many threads run, the thread to wake, and a flag. Returns where the first is, or 0.
static uint64_t running_count_in(const struct futex *futex, uint64_t address)
{
	uint64_t words[5];
	if (!view_read(futex->thread, address, words, sizeof(words)) || words[1] != 1)
		return 0;
	for (size_t running = 2; running <= 3; running++)
		if (is_count(words[running]) && words[0] > words[running] && is_count(words[0]) &&
		    futex->address - words[5 - running] <= THREAD_BYTES)
			return address + 8 * running;
	return 0;
}

const struct wait_kind *rust_try_scope(struct futex *futex, const struct words *pointers)
{
	if (!rust_find_function(futex->thread, RUST_SCOPE, 4))
		return NULL;
	vec_each(pointer, pointers) {
		uint64_t count_at = running_count_in(futex, *pointer);
		if (count_at) {
			futex->thread->object.address = *pointer;
			futex->thread->object.depth = count_at - *pointer;
			return &rust_scope;
		}
	}
	return NULL;
}

static bool is_packet_of(const struct thread_view *thread, uint64_t address, uint64_t scope)
{
	uint64_t words[3];
	return could_be_pointer(address) && view_read(thread, address, words, sizeof(words)) &&
	       (words[0] == 1 || words[0] == 2) && words[1] == 1 && words[2] == scope;
}

// The packet for a thread's result points at its scope. It is in the thread's first frames, or
// still in the box of its closure.
static bool is_in_scope(const struct thread_view *thread, uint64_t scope)
{
	enum {
		FIRST_FRAMES_BYTES = 1024,
		MAX_CLOSURE_BYTES = 1024
	};
	uint64_t end = thread->backtrace.outermost_sp;
	scoped_vec struct words words = { 0 };
	words_read(thread, MAX(end - FIRST_FRAMES_BYTES, thread->regs.value[DWARF_SP]), end,
		   &words);
	for (size_t i = 0, on_stack = words.len; i < words.len; i++) {
		uint64_t word = words.at[i];
		if (!could_be_pointer(word) || (word >= thread->regs.value[DWARF_SP] && word < end))
			continue;
		if (is_packet_of(thread, word, scope))
			return true;
		uint64_t size = i < on_stack ? block_size_at(thread, word) : 0;
		if (size <= MAX_CLOSURE_BYTES)
			words_read(thread, word, word + size, &words);
	}
	return false;
}

void rust_examine_scope(struct thread_view *thread)
{
	if (thread->wait.kind != &rust_scope || thread->process->threads.len > MAX_SCOPED_THREADS)
		return;
	uint64_t scope = thread->object.address;
	thread->wait.holders.len = 0;
	thread->wait.certainty = CERTAINTY_LIKELY;
	vec_each(other, &thread->process->threads)
		if (*other != thread && !(*other)->is_main && is_in_scope(*other, scope))
			view_add_holder(thread, *other);
	if (thread->wait.holders.len < word_at(thread, scope + thread->object.depth))
		thread->wait.holders.len = 0;
}
