// Go as a runtime. Its threads only lend themselves to goroutines, which are its tasks.
#include "symbolize/runtimes/futex.h"
#include "symbolize/runtimes/go/origin.h"
#include "symbolize/runtimes/go/program.h"
#include "symbolize/runtimes/go/switches.h"
#include "symbolize/runtimes/go/tasks.h"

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

static bool is_in(const struct thread_view *thread, const char *const *functions)
{
	enum {
		SEARCHED_FRAMES = 8
	};
	for (size_t depth = 0; depth < SEARCHED_FRAMES; depth++)
		if (symbol_is_among(frame_function(frame_at(thread, depth)), functions))
			return true;
	return false;
}

static void decode_wait(struct thread_view *thread, const struct thread_copy *copy)
{
	struct wait *wait = &thread->wait;
	if (!wait->kind || !go_of(thread->process))
		return;
	if (is_in(thread, NAMES("runtime.sysmon")))
		wait->role = ROLE_HOUSEKEEPING;
	// Before a crash leaves its core, older releases hold every thread in their handler.
	wait->schedules = wait->role == ROLE_HOUSEKEEPING || wait->kind == &idle ||
			  is_in(thread, NAMES("runtime.netpoll", "runtime.sighandler"));
}

const struct runtime go_runtime = { "go",
				    .decode_futex = decode_futex,
				    .decode_wait = decode_wait,
				    .frames = &go_frames,
				    .tables = &go_table_reader,
				    .list_tasks = go_list_tasks,
				    .origin_of = go_origin_of };
