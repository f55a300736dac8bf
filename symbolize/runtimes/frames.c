#include "symbolize/runtimes/frames.h"

const char *frame_function(const struct thread *thread, size_t depth)
{
	const struct frame *frame =
		depth < thread->backtrace.frames.len ? &thread->backtrace.frames.at[depth] : NULL;
	struct symbol symbol;
	return frame && frame->module && module_symbol(frame->module, frame->address, &symbol)
		       ? symbol.name
		       : "";
}

int frames_find(const struct thread *thread, size_t from, size_t to, const char *part)
{
	for (size_t depth = from; depth < MIN(to, thread->backtrace.frames.len); depth++)
		if (strstr(frame_function(thread, depth), part))
			return (int)depth;
	return -1;
}

bool frames_share_function(struct frame a, struct frame b)
{
	return a.module && a.module == b.module &&
	       module_function_start(a.module, a.address) ==
		       module_function_start(b.module, b.address);
}

int frames_find_signal(const struct thread *thread)
{
	vec_each(frame, &thread->backtrace.frames)
		if (!frame->module && frame->address == MARKER_SIGNAL)
			return (int)(frame - thread->backtrace.frames.at);
	return -1;
}
