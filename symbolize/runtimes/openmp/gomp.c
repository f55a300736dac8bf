#include "symbolize/runtimes/openmp/gomp.h"

#include "symbolize/runtimes/openmp/team.h"
#include "symbolize/runtimes/parties.h"

// The word is `generation`. Each count goes down from `total`, the second at the end of a region.
struct barrier {
	uint32_t total, generation, padding[14], awaited, awaited_at_end;
};

// Its threads wait for the next region at a barrier that follows this.
struct pool {
	uint64_t threads;
	uint32_t size, used;
	uint64_t rest[6];
};

#define CONTENDED UINT32_MAX

const char *const gomp_functions[] = {
	"GOMP_parallel",
	"GOMP_parallel_end",
	"gomp_thread_start",
	"gomp_team_start",
	"gomp_team_end",
	"gomp_barrier_wait",
	"gomp_barrier_wait_end",
	"gomp_team_barrier_wait_end",
	"gomp_team_barrier_wait_cancel_end",
	"gomp_mutex_lock_slow",
	"gomp_set_nest_lock_30",
	"omp_set_nest_lock",
	NULL,
};

static bool has_frame(struct frame frame)
{
	if (frame_is_in_program(frame))
		return symbol_is_among(frame_function(frame), gomp_functions);
	return frame.module &&
	       symbol_has_prefix_among(path_base(module_path(frame.module)), NAMES(GOMP_FILES));
}

static bool read_barrier(const struct thread_view *thread, struct barrier *barrier)
{
	return view_read(thread, thread->call.args[0] - offsetof(struct barrier, generation),
			 barrier, sizeof(*barrier)) &&
	       is_count(barrier->total) && barrier->awaited <= barrier->total;
}

static bool is_pools_barrier(const struct futex *futex)
{
	struct pool pool;
	uint64_t first;
	return view_read(futex->thread,
			 futex->address - offsetof(struct barrier, generation) - sizeof(pool),
			 &pool, sizeof(pool)) &&
	       is_count(pool.size) && pool.used <= pool.size &&
	       view_read(futex->thread, pool.threads, &first, sizeof(first));
}

static void describe(struct thread_view *waiter, struct text *out)
{
	struct barrier barrier;
	if (read_barrier(waiter, &barrier))
		parties_describe(barrier.total - (barrier.awaited < barrier.total
							  ? barrier.awaited
							  : barrier.awaited_at_end),
				 barrier.total, out);
}

static const struct object_reader barrier_reader = { .describe = describe }, lock_reader;

static const struct wait_kind *found_lock(struct futex *futex, size_t depth)
{
	struct thread_view *thread = futex->thread;
	const char *called = frame_callee(frame_at(thread, depth + 1));
	bool is_unnamed = symbol_is(called, "GOMP_critical_start");
	thread->object =
		(struct wait_object){ &lock_reader,
				      .address = is_unnamed ? IMPLIED_LOCK : futex->address };
	futex_found(futex, NULL, 0);
	if (is_unnamed)
		wait_set_name(&thread->wait, "(unnamed)");
	else
		team_name_critical(thread);
	return thread->wait.name || symbol_is(called, "GOMP_critical_name_start") ? &openmp_critical
										  : &openmp_lock;
}

const struct wait_kind *gomp_decode_futex(struct futex *futex)
{
	struct thread_view *thread = futex->thread;
	size_t depth = futex->is_from_outside_libc; // else it makes the call itself
	if (futex->command != FUTEX_WAIT || !has_frame(frame_at(thread, depth)))
		return NULL;
	if (futex->value == CONTENDED)
		return found_lock(futex, depth);
	struct barrier barrier;
	if (futex->address % 8 != offsetof(struct barrier, generation) ||
	    !read_barrier(thread, &barrier))
		return NULL;
	// The thread that leads a team goes there too, to hand out the work.
	struct frame starter = frame_at(thread, depth + 2);
	if (is_pools_barrier(futex) && !has_frame(starter) && team_is_started_by(starter))
		return &openmp_idle;
	thread->object.reader = &barrier_reader;
	return futex_found(futex, &openmp_barrier, offsetof(struct barrier, generation));
}

// At most.
static uint32_t count_other_members(const struct thread_view *leader)
{
	uint32_t count = 0;
	vec_each(thread, &leader->process->threads)
		count += *thread != leader && team_may_have(*thread, has_frame);
	return count;
}

// All are there, and none can pass. A few of them tell that as well as hundreds.
static void blame_mismatch(struct thread_view *thread)
{
	enum {
		MAX_NAMED = 8
	};
	static const struct cause mismatch = {
		"missing-party", "and its team wait at ",
		", but some have skipped one, and are at the region's end instead",
		"every thread of a team must come to the same barriers and worksharing constructs"
	};
	vec_each(other, &thread->process->threads)
		if (*other != thread && (*other)->wait.address == thread->wait.address &&
		    thread->wait.holders.len < MAX_NAMED)
			view_add_holder(thread, *other);
	thread->wait.cause = &mismatch;
}

static void examine_barrier(struct thread_view *thread, const struct barrier *barrier)
{
	static const struct cause left_by_fork = {
		"left-by-fork", "is in a forked child and waits at ",
		" for OpenMP's threads, which exist only in the parent",
		"libgomp does not survive fork: spawn the child, or fork before the first parallel region, or keep the child to one thread"
	};
	struct wait *wait = &thread->wait;
	uint32_t total = barrier->total,
		 asleep = parties_asleep_on(thread->process, thread->call.args[0]);
	wait->owner_fate = OWNER_PRESENT;
	wait->certainty = CERTAINTY_LIKELY;
	wait->cause = NULL;
	if (thread->is_main && thread->process->is_forked &&
	    count_other_members(thread) < total - 1) {
		wait->owner_fate = OWNER_LEFT_BY_FORK;
		wait->cause = &left_by_fork;
	} else if (asleep == total && barrier->awaited < total && barrier->awaited_at_end < total &&
		   barrier->awaited + barrier->awaited_at_end == total) {
		blame_mismatch(thread);
	} else if (asleep < total) {
		team_find_latecomers(thread, has_frame);
		// An old compiler's leader has no frame of libgomp's.
		if (wait->holders.len < total - asleep)
			wait->holders.len = 0;
		parties_blame_missing(thread, total - asleep, total);
	}
}

void gomp_examine(struct thread_view *thread)
{
	struct barrier barrier;
	if (thread->object.reader == &lock_reader)
		holding_find(thread, &openmp_locks, thread->object.address);
	else if (thread->object.reader == &barrier_reader && read_barrier(thread, &barrier))
		examine_barrier(thread, &barrier);
}
