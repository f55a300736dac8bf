#include "sampler/record/wait_log.h"

#include "diagnose/thresholds.h"
#include "sampler/proc/threads.h"

enum {
	MAX_DESCRIBED = 2, // at one look
	MAX_TASKS = 200,   // of a process, which take some 5 ms to read
	TASKS_SHARE = 200, // they may take one part in this many of the time
};
// Each row puts the next listing off by this, so that a recording of days has few.
#define TASK_ROW_NS MILLISECOND

static bool may_have_peer(const struct wait *wait)
{
	return !wait->role && !wait->runs_tasks &&
	       (wait->kind == &wait_poll || same_string(wait->kind->word, "socket"));
}

static uint64_t hash_stack(const struct thread *thread)
{
	uint64_t hash = 0;
	vec_each(frame, &thread->seen.backtrace.frames)
		hash = hash * 31 + frame->address;
	return hash;
}

// Once for each place in a process. Returns whether it had to read anything.
static bool describe_once(struct wait_log *log, struct search *search, struct thread *thread,
			  struct recorder *recorder)
{
	uint64_t place = hash_stack(thread);
	if (map_get(&log->described, thread->process->id, place))
		return false;
	scoped(wait_detail_fini) struct wait_detail detail = { 0 };
	describe_wait(search, thread, &detail);
	if (thread_is_unmoved(thread)) {
		map_put(&log->described, thread->process->id, place, 1);
		recorder_add_wait(recorder, thread, 0, &detail);
	}
	return true;
}

void wait_log_look(struct wait_log *log, struct targets *targets, struct recorder *recorder)
{
	struct search search = { 0 };
	size_t described = 0;
	int64_t spent_ns = 0;
	bool lists_tasks = targets->current.ns >= log->next_tasks_ns;
	vec_each(entry, &targets->processes) {
		struct process *process = *entry;
		if (process->is_bystander || !process->ran_since_look || !process->readable)
			continue;
		bool may_have_loop = false;
		vec_each(thread, &process->threads) {
			const struct wait *wait = &(*thread)->seen.wait;
			if ((*thread)->ended || !wait->kind ||
			    (*thread)->seen_ns < targets->current.ns - LOOK_PERIOD_NS)
				continue;
			may_have_loop |=
				wait->runs_tasks || (wait->kind == &wait_poll && !wait->schedules);
			if (described < MAX_DESCRIBED && may_have_peer(wait))
				described += describe_once(log, &search, *thread, recorder);
		}
		if (!may_have_loop || !lists_tasks)
			continue;
		int64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
		log->task_rows += recorder_sample_tasks(recorder, process, MAX_TASKS);
		spent_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
		log->next_tasks_ns = targets->current.ns +
				     MAX(log->task_rows * TASK_ROW_NS, spent_ns * TASKS_SHARE);
	}
	parts_fini(&search.parts);
}

void wait_log_fini(struct wait_log *log)
{
	map_fini(&log->described);
	*log = (struct wait_log){ 0 };
}
