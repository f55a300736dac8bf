// Memory as 64-bit words. Rust's objects are found through the pointers that a stack has to them.
#pragma once

#include "symbolize/names/heap_block.h"
#include "symbolize/runtimes/futex.h"

struct words {
	uint64_t *at;
	size_t len, cap;
};

// 0 if it cannot be read.
static inline uint64_t word_at(const struct thread_view *thread, uint64_t address)
{
	uint64_t word = 0;
	return view_read(thread, address, &word, sizeof(word)) ? word : 0;
}

static inline bool could_be_pointer(uint64_t word)
{
	return word % 8 == 0 && word >= 1 << 16 && word < (uint64_t)1 << 47;
}

// Appends as many of those in [start, end) as can be read.
void words_read(const struct thread_view *thread, uint64_t start, uint64_t end, struct words *out);

// The distinct pointers in the thread's registers and innermost frames that lead off its stack.
void words_near_top(const struct thread_view *thread, struct words *out);

bool words_contain(const struct words *words, uint64_t word);

static inline uint64_t block_size_at(const struct thread_view *thread, uint64_t address)
{
	return heap_block_size(&thread->process->space->source.memory, address);
}
