#include "symbolize/runtimes/openmp/kmp.h"

#include "symbolize/runtimes/futex.h"
#include "symbolize/runtimes/openmp/team.h"
#include "symbolize/runtimes/parties.h"

static const struct object_reader reader;

bool kmp_has_frame(struct frame frame)
{
	return frame.module &&
	       symbol_has_prefix_among(path_base(module_path(frame.module)), NAMES(KMP_FILES));
}

static bool is_barrier_call(const char *name)
{
	return symbol_is_among(name,
			       NAMES("__kmpc_fork_call", "__kmpc_barrier", "__kmpc_cancel_barrier",
				     "__kmpc_reduce", "__kmpc_reduce_nowait", "__kmpc_end_reduce",
				     "GOMP_parallel", "GOMP_parallel_end", "GOMP_barrier",
				     "GOMP_loop_end", "GOMP_sections_end"));
}

// Each thread sleeps on a condition variable of its own, which tells the user nothing.
static void decode_sleep(struct thread_view *thread)
{
	size_t first = frames_leave_system(thread), end = first;
	bool is_in_region = false;
	const struct wait_kind *kind = NULL;
	for (; kmp_has_frame(frame_at(thread, end)); end++) {
		const char *name = frame_function(frame_at(thread, end));
		is_in_region |= symbol_is(name, "__kmp_invoke_microtask");
		kind = is_barrier_call(name) ? &openmp_barrier : kind;
	}
	if (end == first)
		return;
	if (!kind && !is_in_region && !thread->is_main && team_is_started_by(frame_at(thread, end)))
		kind = &openmp_idle;
	if (!kind)
		return;
	int64_t timeout_ns = thread->wait.timeout_ns;
	view_set_wait(thread, kind);
	thread->wait.timeout_ns = timeout_ns;
	thread->object.reader = &reader;
}

// A thread that wants a lock never sleeps. It queues, and goes round sched_yield().
static void decode_spin(struct thread_view *thread)
{
	size_t depth = frames_leave_system(thread);
	bool spins = false;
	for (; kmp_has_frame(frame_at(thread, depth)); depth++)
		spins |= symbol_is(frame_function(frame_at(thread, depth)), "__kmp_wait_4");
	const char *called = spins ? frame_callee(frame_at(thread, depth)) : "";
	if (openmp_locks.call_of(called).action != LOCK_TAKEN)
		return;
	bool is_lock = starts_with(called, "omp_");
	view_set_wait(thread, is_lock ? &openmp_lock : &openmp_critical);
	thread->wait.in_memory = thread->wait.is_polled = true;
	thread->object.reader = &reader;
}

void kmp_decode_wait(struct thread_view *thread, const struct thread_copy *copy)
{
	if (thread->wait.kind == &wait_condition)
		decode_sleep(thread);
	else if (thread->state == STATE_RUNNING)
		decode_spin(thread);
}

static void find_lock(struct thread_view *thread)
{
	if (thread->object.reader != &reader || !thread->wait.is_polled || thread->object.address)
		return;
	uint64_t lock = thread->object.address = holding_next_release(thread, &openmp_locks);
	thread->wait.address = lock == IMPLIED_LOCK ? 0 : lock;
	team_name_critical(thread);
	futex_name_variable(thread);
}

void kmp_examine(struct thread_view *thread)
{
	if (thread->object.reader != &reader)
		return;
	if (thread->wait.kind == &openmp_barrier) {
		team_find_latecomers(thread, kmp_has_frame);
		parties_blame_missing(thread, 0, 0);
	} else if (thread->wait.is_polled) {
		// What the others want decides what they hold.
		vec_each(other, &thread->process->threads)
			find_lock(*other);
		if (thread->object.address)
			holding_find(thread, &openmp_locks, thread->object.address);
	}
}
