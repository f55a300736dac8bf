#include "sampler/trace/holds.h"

#include <errno.h>

#include "sampler/proc/access.h"

#define PATIENCE_NS (5 * SECOND)
#define CHECK_PERIOD_NS (20 * MILLISECOND)

enum hold_state {
	FREE,
	WANTED,
	HELD,
};

static enum hold_state state_of(const struct holds *holds, int tid)
{
	return (enum hold_state)map_get(&holds->states, (uint64_t)tid, 0);
}

static bool take_out(struct ids *ids, int id)
{
	vec_each(entry, ids) {
		if (*entry == id) {
			*entry = ids->at[--ids->len];
			return true;
		}
	}
	return false;
}

// A set-uid program that is traced as it starts loses its rights, so the observer starts it again.
static void note_exec(struct holds *holds, const struct trace_event *event, enum repair repair)
{
	if (!take_out(&holds->followed, tracer_former_tid(event)))
		return;
	if (repair != REPAIR_NONE) {
		notes_add(&holds->observer->targets->notes, "trace-missed",
			  "a set-uid program is not traced, since it would lose its rights");
		return;
	}
	vec_push(&holds->execed, event->tid);
	map_put(&holds->states, (uint64_t)event->tid, 0, WANTED);
}

// Only a plain stop may be kept. A signal would be lost if psamp died, and at a fork or an exec the
// thread is still within that call.
static bool keep(void *context, const struct trace_event *event, enum repair repair)
{
	struct holds *holds = context;
	if (event->kind == TRACE_EXITED) {
		take_out(&holds->followed, event->tid);
		map_remove(&holds->states, (uint64_t)event->tid, 0);
		return false;
	}
	if (event->at_exec)
		note_exec(holds, event, repair);
	if (state_of(holds, event->tid) && event->is_plain) {
		tracer_set_aside(event);
		map_put(&holds->states, (uint64_t)event->tid, 0, HELD);
	} else if (state_of(holds, event->tid)) {
		tracer_stop_again(event);
	} else if (ids_contain(&holds->followed, event->tid)) {
		tracer_resume(event);
	} else {
		return false;
	}
	return true;
}

void holds_init(struct holds *holds, struct observer *observer)
{
	*holds = (struct holds){ .observer = observer };
	observer->keeper = keep;
	observer->keeper_context = holds;
}

void holds_fini(struct holds *holds)
{
	map_fini(&holds->states);
	vec_fini(&holds->threads);
	vec_fini(&holds->followed);
	vec_fini(&holds->execed);
}

int holds_follow(struct holds *holds, int tid)
{
	int errnum = ids_contain(&holds->followed, tid)
			     ? 0
			     : tracer_follow(&holds->observer->tracer, tid);
	if (!errnum && !ids_contain(&holds->followed, tid))
		vec_push(&holds->followed, tid);
	return errnum;
}

void holds_unfollow(struct holds *holds, int tid)
{
	if (take_out(&holds->followed, tid))
		tracer_ask_for_stop(tid);
}

// A thread that is followed may have become the leader.
bool holds_await_exec(const struct holds *holds, int pid)
{
	return holds->followed.len || ids_contain(&holds->execed, pid);
}

static bool is_gone(int pid, int tid)
{
	struct task_stat stat;
	return !task_stat_read(pid, tid, &stat) || task_is_dead(&stat) || stat.is_exiting;
}

// Returns a thread that has not stopped in time, or 0. A main thread that exits reports nothing.
static int await_stops(struct holds *holds, int pid)
{
	int64_t deadline_ns = now_ns() + PATIENCE_NS;
	observer_serve(holds->observer);
	vec_each(tid, &holds->threads) {
		while (state_of(holds, *tid) == WANTED) {
			if (!tracer_sleep(now_ns() + CHECK_PERIOD_NS) && is_gone(pid, *tid))
				map_remove(&holds->states, (uint64_t)*tid, 0);
			observer_serve(holds->observer);
			if (state_of(holds, *tid) == WANTED && now_ns() > deadline_ns)
				return *tid;
		}
	}
	return 0;
}

static void keep_only_held(struct holds *holds)
{
	size_t kept = 0;
	vec_each(tid, &holds->threads)
		if (state_of(holds, *tid) == HELD)
			holds->threads.at[kept++] = *tid;
		else
			map_remove(&holds->states, (uint64_t)*tid, 0);
	holds->threads.len = kept;
}

int holds_next_exec(struct holds *holds)
{
	while (holds->execed.len) {
		int pid = holds->execed.at[--holds->execed.len];
		vec_push(&holds->threads, pid);
		await_stops(holds, pid);
		keep_only_held(holds);
		if (holds->threads.len)
			return pid;
	}
	return 0;
}

static bool ask(struct holds *holds, int pid, int tid, struct error *err)
{
	int errnum = tracer_interrupt(&holds->observer->tracer, pid, tid);
	if (!errnum || tracer_ask_for_stop(tid)) {
		map_put(&holds->states, (uint64_t)tid, 0, WANTED);
		vec_push(&holds->threads, tid);
		return true;
	}
	char name[64];
	int other = access_tracer(pid, tid, name, sizeof(name));
	return errnum == ESRCH || is_gone(pid, tid) ||
	       (other ? fail(err, 0, "%s (pid %d) is attached to it; detach that", name, other)
		      : fail(err, errnum, "psamp may not stop it (see `psamp doctor %d`)", pid));
}

static bool is_running(int pid, int tid)
{
	struct task_stat stat;
	return task_stat_read(pid, tid, &stat) && stat.state == 'R';
}

// If psamp dies between a sleeper's stop and the repair of its call, that call can fail with EINTR.
// So those that run go first and free their cores, and each stop is served as soon as it is there.
static bool stop_listed(struct holds *holds, int pid, const struct ids *tids, struct error *err)
{
	for (int sleepers_too = 0; sleepers_too < 2; sleepers_too++) {
		vec_each(tid, tids) {
			if (state_of(holds, *tid) || !(sleepers_too || is_running(pid, *tid)))
				continue;
			if (!ask(holds, pid, *tid, err))
				return false;
			observer_serve(holds->observer);
		}
		int late = await_stops(holds, pid);
		if (late)
			return fail(err, 0,
				    "its thread %d is stuck in the kernel, and cannot be stopped",
				    late);
	}
	return true;
}

// Only a thread that runs can start another, so the list is whole once all on it have stopped.
bool holds_stop(struct holds *holds, int pid, int only_tid, struct error *err)
{
	scoped_vec struct ids tids = { 0 };
	for (size_t before = SIZE_MAX; before != holds->threads.len;) {
		keep_only_held(holds);
		before = holds->threads.len;
		tids.len = 0;
		if (only_tid)
			vec_push(&tids, only_tid);
		else
			procfs_threads(pid, &tids);
		if (!stop_listed(holds, pid, &tids, err))
			return false;
	}
	keep_only_held(holds);
	return holds->threads.len ||
	       fail(err, ESRCH, "it has ended, or is in the middle of an exec");
}

void holds_release(struct holds *holds)
{
	keep_only_held(holds);
	vec_each(tid, &holds->threads) {
		struct trace_event stop = { TRACE_INTERRUPTED, .tid = *tid };
		if (ids_contain(&holds->execed, *tid))
			continue;
		map_remove(&holds->states, (uint64_t)*tid, 0);
		if (ids_contain(&holds->followed, *tid))
			tracer_resume(&stop);
		else
			tracer_release(&holds->observer->tracer, &stop);
	}
	holds->threads.len = 0;
}
