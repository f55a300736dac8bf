#include "symbolize/runtimes/glibc/exit.h"

#include "symbolize/runtimes/glibc/calls.h"
#include "symbolize/unwind/cfi.h"
#include "symbolize/x86_64/callees.h"

bool glibc_is_in_exit(const struct thread_view *thread)
{
	vec_each(frame, &thread->backtrace.frames)
		if (glibc_function_is_among(*frame,
					    NAMES("exit", "quick_exit", "run_exit_handlers")))
			return true;
	return false;
}

// An entry is marked as free and counted off just before it is called.
struct handlers {
	uint64_t next, count;
	struct {
		uint64_t kind, function, argument, module;
	} entries[32];
};

// glibc scrambles the functions with a word of the random bytes that the kernel has left above the
// main thread's first frame.
static bool read_scrambler(const struct thread_view *thread, uint64_t outermost_sp, uint64_t *word)
{
	enum {
		SEARCHED_BYTES = 16 * KIB
	};
	scoped_free uint64_t *words = must_malloc(SEARCHED_BYTES);
	size_t count = memory_read_some(&thread->process->space->source.memory, outermost_sp, words,
					SEARCHED_BYTES) /
		       sizeof(*words);
	for (size_t i = 0; i + 3 < count; i++)
		if (words[i] == AT_SECURE && words[i + 2] == AT_RANDOM)
			return view_read(thread, words[i + 3] + sizeof(*word), word, sizeof(*word));
	return false;
}

// Its address, or 0.
static uint64_t find_running_handler(const struct thread_view *thread, struct frame exit,
				     uint64_t outermost_sp)
{
	enum {
		ROTATION = 17
	};
	uint64_t head = x86_first_reference(exit.module, exit.address), list, scrambler;
	struct handlers handlers;
	if (!head || !view_read(thread, head + frame_bias(thread, exit), &list, sizeof(list)) ||
	    !view_read(thread, list, &handlers, sizeof(handlers)) ||
	    handlers.count >= ARRAY_SIZE(handlers.entries) ||
	    handlers.entries[handlers.count].kind ||
	    !read_scrambler(thread, outermost_sp, &scrambler))
		return 0;
	uint64_t function = handlers.entries[handlers.count].function;
	return (function >> ROTATION | function << (64 - ROTATION)) ^ scrambler;
}

// At its jump out, or at its start if it has several. With none, it would have a frame already.
static struct frame frame_of_handler(struct space *space, uint64_t address)
{
	const struct mapping *code = space_known_code(space, address);
	const struct image *image = code && code->module ? module_image(code->module) : NULL;
	struct cfi *cfi = image ? cfi_of(code->module, false) : NULL;
	if (!cfi)
		return (struct frame){ 0 };
	uint64_t start = address - code->bias, jump = start, target;
	struct rule rule = *cfi_rule(cfi, start, false);
	if (rule.function_start != start ||
	    !x86_next_exit(image, start, rule.function_end, &jump, &target))
		return (struct frame){ 0 };
	bool has_another =
		x86_next_exit(image, start, rule.function_end, &(uint64_t){ jump + 1 }, &target);
	return (struct frame){ code->module, .address = has_another ? start : jump };
}

bool glibc_add_exit_handler(struct thread_view *thread, struct thread_copy *copy,
			    struct backtrace *backtrace)
{
	if (!thread->is_main || !copy->is_asleep)
		return false;
	// Inside exit() is the function that goes through the list, and inside that the handler.
	size_t depth = 0, count = backtrace->frames.len;
	struct frame *frames = backtrace->frames.at;
	while (depth < count && frame_is_in_system(frames[depth]) &&
	       (depth < 2 || !glibc_function_is_among(frames[depth], NAMES("exit"))))
		depth++;
	if (depth == count || !frame_is_in_system(frames[depth]) ||
	    *frame_callee(frames[depth - 1]))
		return false;
	struct frame handler = frame_of_handler(
		thread->process->space,
		find_running_handler(thread, frames[depth], backtrace->outermost_sp));
	if (!handler.module || frame_is_in_system(handler))
		return false;
	size_t place = depth - 1;
	handler.sp = frames[place].sp;
	vec_push(&backtrace->frames, handler);
	frames = backtrace->frames.at;
	memmove(frames + place + 1, frames + place, (count - place) * sizeof(*frames));
	frames[place] = handler;
	return false;
}
