#include "sampler/collect/tasks.h"

#include "symbolize/runtimes/runtimes.h"

enum {
	FIRST_TASK_ID = 1 << 30,
	MAX_JUDGED_TASKS = 10000, // which take a quarter of a second to read
	MAX_REREAD_TASKS = 1000,  // at each look of a dump, which takes some 20 ms
};

struct known_task {
	int id, runner;
	bool leads;
	char *name;
	struct wait wait;
};

struct known_tasks {
	struct process *process;
	uint64_t sightings; // of all its loops, when these were read
	VEC(struct known_task) all;
	struct holders leaders; // each is a loop's one holder
};

static void known_tasks_fini(void *state)
{
	struct known_tasks *tasks = state;
	vec_each(task, &tasks->all) {
		free(task->name);
		wait_clear(&task->wait);
	}
	vec_fini(&tasks->all);
	vec_fini(&tasks->leaders);
	tasks->sightings = 0;
}

// Objects are 16 bytes apart, so the ids of one process differ. Forked ones have the same
// addresses.
int task_id(const struct process *process, uint64_t address)
{
	return FIRST_TASK_ID +
	       (int)((address / 16 + (uint64_t)process->pid * 0x9e3779b1) % FIRST_TASK_ID);
}

static void keep_task(const struct task *task, void *context)
{
	struct known_tasks *tasks = context;
	const struct process *process = tasks->process;
	const struct thread *runner =
		task->runner ? process_thread_by_own_id(process, task->runner) : NULL;
	if (!runner || !runner->seen.wait.runs_tasks)
		return;
	struct known_task known = { task_id(process, task->address), runner->tid, task->leads,
				    must_strdup(text_string(&task->name)), task->wait };
	known.wait.name = task->wait.name ? must_strdup(task->wait.name) : NULL;
	vec_each(address, &task->awaited)
		vec_push(&known.wait.holders, { process->pid, .tid = task_id(process, *address) });
	vec_push(&tasks->all, known);
	if (task->leads)
		vec_push(&tasks->leaders, { process->pid, .tid = known.id });
}

static bool is_shut_in(const struct wait *loop)
{
	return wait_class(loop) == CLASS_WAKE && loop->timeout_ns == FOREVER;
}

// 0 if no loop is worth the reading.
static uint64_t count_sightings(const struct process *process, bool afresh)
{
	uint64_t sightings = 0;
	vec_each(thread, &process->threads)
		if ((*thread)->seen.wait.runs_tasks &&
		    (afresh || is_shut_in(&(*thread)->seen.wait)))
			sightings = sightings * 1000003 + (*thread)->sightings + (*thread)->id;
	return sightings;
}

static void add_task(const struct known_task *task, struct holder *leader,
		     struct snapshot_process *out, size_t threads)
{
	struct snapshot_thread *runner = out->threads.at;
	while (runner < out->threads.at + threads - 1 && runner->tid != task->runner)
		runner++;
	struct snapshot_thread added = { .tid = task->id,
					 .name = task->name,
					 .leads = task->leads && runner->tid == out->pid,
					 .runner = runner->tid,
					 .state = runner->state,
					 .since_ns = runner->since_ns,
					 .rounds = runner->rounds,
					 .is_stale = runner->is_stale,
					 .wait = task->wait };
	// A timer or a descriptor may bring any task's wait to an end.
	if (wait_class(&runner->wait) != CLASS_WAKE)
		added.wait.timeout_ns = TIMEOUT_UNKNOWN;
	else
		added.wait.timeout_ns = runner->wait.timeout_ns;
	if (task->leads && wait_class(&runner->wait) == CLASS_WAKE) {
		runner->wait.holders = (struct holders){ leader, 1, 0 };
		runner->wait.certainty = CERTAINTY_LIKELY;
	}
	vec_push(&out->threads, added);
}

void tasks_add(struct process *process, bool afresh, struct snapshot_process *out)
{
	static const struct part part = { sizeof(struct known_tasks), known_tasks_fini };
	uint64_t sightings = count_sightings(process, afresh);
	if (!sightings)
		return;
	struct known_tasks *tasks = process_part(process, &part);
	if (tasks->sightings != sightings) {
		// A large loop that keeps waking is not worth reading each time.
		if (tasks->all.len > MAX_REREAD_TASKS && !count_sightings(process, false))
			return;
		known_tasks_fini(tasks);
		tasks->process = process;
		tasks->sightings = sightings;
		runtimes_list_tasks(
			&process->view,
			&(struct task_visitor){ keep_task, tasks, .most = MAX_JUDGED_TASKS });
	}
	size_t threads = out->threads.len, leaders = 0;
	vec_each(task, &tasks->all)
		add_task(task, task->leads ? &tasks->leaders.at[leaders++] : NULL, out, threads);
}
