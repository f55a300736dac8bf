#include "symbolize/runtimes/rust/words.h"

void words_read(const struct thread_view *thread, uint64_t start, uint64_t end, struct words *out)
{
	size_t count = end > start ? MIN(end - start, 4 * MIB) / 8 : 0;
	if (!count)
		return;
	vec_reserve(out, out->len + count);
	out->len += memory_read_some(&thread->process->space->source.memory, start,
				     out->at + out->len, count * 8) /
		    8;
}

void words_near_top(const struct thread_view *thread, struct words *out)
{
	enum {
		TOP_BYTES = 2048, // without optimisation, a channel's frames take about 1,000
	};
	uint64_t sp = thread->regs.value[DWARF_SP], end = thread->backtrace.outermost_sp;
	scoped_vec struct words all = { 0 };
	words_read(thread, sp, MIN(end, sp + TOP_BYTES), &all);
	for (size_t i = 0; i < CALLEE_SAVED_COUNT; i++)
		if (regs_has(&thread->regs, callee_saved[i]))
			vec_push(&all, thread->regs.value[callee_saved[i]]);
	vec_each(word, &all)
		if (could_be_pointer(*word) && (*word < sp || *word >= end) &&
		    !words_contain(out, *word))
			vec_push(out, *word);
}

bool words_contain(const struct words *words, uint64_t word)
{
	vec_each(each, words)
		if (*each == word)
			return true;
	return false;
}
