#include "sampler/collect/roaming.h"

#include "diagnose/thresholds.h"
#include "sampler/collect/tasks.h"
#include "symbolize/runtimes/runtimes.h"

enum {
	READING_SHARE = 100 // a recording spends one part in this many of its time on them, at most
};

struct known_task {
	struct snapshot_thread seen; // it owns its name and its wait's
	int thread;		     // that it is on, or 0
};

struct known_tasks {
	struct process *process;
	VEC(struct known_task) all;
	uint64_t sightings; // of all threads, when those were read
	bool is_behind;	    // something has run since
	enum task_study study;
	int64_t first_ns, read_ns, next_ns;
};

static void forget_tasks(void *state)
{
	struct known_tasks *tasks = state;
	vec_each(task, &tasks->all) {
		free((char *)task->seen.name);
		wait_clear(&task->seen.wait);
	}
	vec_fini(&tasks->all);
}

static void keep_task(const struct task *task, void *context)
{
	struct known_tasks *tasks = context;
	const struct process *process = tasks->process;
	if (!task->roams)
		return;
	const struct thread *thread =
		task->thread ? process_thread_by_own_id(process, task->thread) : NULL;
	struct snapshot_thread seen = { .tid = task_id(process, task->address),
					.name = must_strdup(text_string(&task->name)),
					.leads = task->leads,
					.roams_as = task->kind,
					.state = STATE_SLEEPING,
					.since_ns = task->since_ns,
					.rounds = task->since_ns > tasks->first_ns,
					.wait = task->wait,
					.check.is_done = true };
	seen.wait.name = task->wait.name ? must_strdup(task->wait.name) : NULL;
	vec_each(address, &task->awaited)
		vec_push(&seen.wait.holders, { process->pid, .tid = task_id(process, *address) });
	// If its runtime names nobody, anything may end the wait.
	if (!task->awaited.len && wait_class(&seen.wait) != CLASS_OUTSIDE)
		seen.wait.kind = NULL;
	vec_push(&tasks->all, { seen, thread ? thread->tid : 0 });
}

// A task that is in a system call, or runs, is its thread for that time.
static void point_at_threads(struct known_tasks *tasks)
{
	scoped(map_fini) struct map threads = { 0 };
	vec_each(task, &tasks->all)
		if (task->thread)
			map_put(&threads, (uint64_t)task->seen.tid, 0, (uint64_t)task->thread);
	vec_each(task, &tasks->all)
		vec_each(holder, &task->seen.wait.holders)
			holder->tid =
				(int)map_get(&threads, (uint64_t)holder->tid, 0) ?: holder->tid;
}

static void read_tasks(struct known_tasks *tasks, enum task_study study)
{
	int64_t now = tasks->process->targets->current.ns,
		start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	forget_tasks(tasks);
	tasks->first_ns = tasks->first_ns ?: now;
	runtimes_list_tasks(&tasks->process->view,
			    &(struct task_visitor){ keep_task, tasks, SIZE_MAX, study });
	point_at_threads(tasks);
	tasks->is_behind = false;
	tasks->study = study;
	tasks->read_ns = now;
	tasks->next_ns = now + (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns) * READING_SHARE;
}

// 0 if no thread is such a scheduler's.
static uint64_t count_sightings(const struct process *process)
{
	uint64_t sightings = 0;
	bool schedules = false;
	vec_each(thread, &process->threads) {
		sightings += (*thread)->sightings + (*thread)->count.runs;
		schedules |= (*thread)->seen.wait.schedules;
	}
	return schedules ? sightings : 0;
}

static void add_tasks(const struct known_tasks *tasks, struct snapshot_process *out)
{
	int leader = 0, runner = out->threads.at[0].tid;
	vec_each(task, &tasks->all)
		leader = task->seen.leads ? task->thread : leader;
	vec_each(thread, &out->threads) {
		thread->leads = thread->tid == leader;
		thread->wait.role = thread->wait.schedules ? ROLE_HOUSEKEEPING : thread->wait.role;
	}
	// What has not been seen again has not lasted any longer.
	int64_t unseen_ns =
		tasks->is_behind ? tasks->process->targets->current.ns - tasks->read_ns : 0;
	vec_each(task, &tasks->all) {
		if (task->thread)
			continue;
		vec_push(&out->threads, task->seen);
		vec_last(&out->threads).runner = runner;
		vec_last(&out->threads).since_ns += unseen_ns;
	}
}

void roaming_add(struct process *process, const struct snapshot *snapshot,
		 struct snapshot_process *out)
{
	static const struct part part = { sizeof(struct known_tasks), forget_tasks };
	uint64_t sightings = count_sightings(process);
	if (!sightings)
		return;
	struct known_tasks *tasks = process_part(process, &part);
	int64_t now = process->targets->current.ns;
	// Most processes of a build end before a finding could have lasted.
	tasks->next_ns = tasks->process ? tasks->next_ns : process->start.ns + LASTING_NS;
	tasks->process = process;
	tasks->is_behind |=
		sightings != tasks->sightings || (process->ran_since_look && now != tasks->read_ns);
	tasks->sightings = sightings;
	enum task_study study = snapshot->is_moving ? STUDY_LOCKS : STUDY_ALL;
	if ((tasks->is_behind || tasks->study < study) &&
	    (snapshot->patience != PATIENCE_RECORDING || now >= tasks->next_ns))
		read_tasks(tasks, study);
	if (tasks->all.len)
		add_tasks(tasks, out);
}
