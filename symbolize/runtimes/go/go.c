// Go's scheduler. Goroutines wait inside it, where psamp does not look.
#include "symbolize/runtimes/futex.h"

static const struct wait_kind runtime_lock = { "go-lock", CLASS_OUTSIDE, "wants",
					       .noun = "the Go runtime's lock" },
			      idle = { "go-idle", CLASS_IDLE, "waits for a goroutine to run, on",
				       .noun = "the Go runtime's note" };

static const struct wait_kind *decode_futex(struct futex *futex)
{
	if (!symbol_is(frame_function(frame_at(futex->thread, 0)), "runtime.futex"))
		return NULL;
	const char *name;
	for (size_t depth = 1;
	     starts_with(name = frame_function(frame_at(futex->thread, depth)), "runtime.");
	     depth++)
		if (symbol_is(name, "runtime.lock2"))
			return futex_found(futex, &runtime_lock, 0);
	return futex_found(futex, &idle, 0);
}

static enum code_origin origin_of(const struct stored_frame *frame)
{
	return starts_with(frame->function, "runtime.") ? ORIGIN_LIBRARY : ORIGIN_USER;
}

const struct runtime go_runtime = { "go", .decode_futex = decode_futex, .origin_of = origin_of };
