#include "symbolize/runtimes/python/pools.h"

#include <inttypes.h>

#include "symbolize/runtimes/python/event_loops.h"
#include "symbolize/runtimes/python/naming.h"
#include "symbolize/runtimes/python/roles.h"

enum {
	MAX_JOBS = 4096,
	MAX_FUTURES = 64,
	MAX_WORKERS = 4096,
	MAX_NAMED_WORKERS = 16,
};

// clang-format off
static const struct cause
	starved = { "executor-starved", "waits for ", ", which is queued on its own executor, whose workers all wait too",
		"do not wait for a task inside another of the same executor; give the inner ones an executor of their own" },
	lost = { "lost-task", "waits for ", ", but every worker is idle, so the task was lost, as when a worker is killed",
		"find out why the worker ended, such as for want of memory; ProcessPoolExecutor raises an error where Pool waits for good" },
	no_handler = { "lost-task", "waits for ", ", but the pool's thread that passes results on has ended",
		"look for its traceback in the log: a result or exception that cannot be unpickled, or a callback that raises, ends it" },
	terminated = { "lost-task", "waits for ", ", but the pool has been terminated",
		"collect the results before the pool is terminated, as the end of its with block does, and not in a finalizer" },
	lost_future = { "lost-task", "waits for ", ", but no worker is left that will run it",
		"do not use an executor after a fork or a shutdown; make a new one" };
// clang-format on

// One of the threads or processes, which may not be among those that are watched.
static bool add_worker(struct thread_view *waiter, uint64_t object)
{
	const struct thread_view *worker = thread_of_object(waiter->process, object);
	if (worker)
		view_add_holder(waiter, worker);
	return worker;
}

// Returns how many there are. If one is out of sight, nothing can be said of who could end the
// wait.
static size_t add_workers(struct thread_view *waiter, uint64_t collection)
{
	scoped_vec struct objects workers = { 0 };
	object_list(interpreter_of(waiter->process), collection, MAX_WORKERS, &workers);
	bool all = workers.len;
	vec_each(worker, &workers)
		all &= add_worker(waiter, *worker);
	return all ? workers.len : 0;
}

// The threads that carry tasks to the workers and results back, while they have one in hand.
static void add_carriers(struct thread_view *waiter, const char *module)
{
	vec_each(entry, &waiter->process->threads) {
		const struct thread_view *other = *entry;
		const struct python_calls *calls = study_calls(other);
		bool carries = calls_find(calls, "multiprocessing.queues", "_feed") ||
			       calls_find(calls, module, "_handle_tasks") ||
			       calls_find(calls, module, "_handle_results") ||
			       calls_find(calls, module, "run") ||
			       calls_find(calls, module, "_queue_management_worker");
		if (carries && !python_awaits_results(other) &&
		    !(other->wait.kind && python_role_of(other)))
			view_add_holder(waiter, other);
	}
}

static void add_name(struct thread_view *waiter, uint64_t object, const char *otherwise,
		     struct text *out)
{
	struct python *python = interpreter_of(waiter->process);
	if (name_in_calls(python, study_calls(waiter), object, out))
		return;
	vec_each(other, &waiter->process->threads)
		if ((*other)->is_main && name_in_calls(python, study_calls(*other), object, out))
			return;
	text_add(out, otherwise);
}

// From 3.14 a job of a thread pool has its function in a tuple.
static void add_function(struct python *python, uint64_t job, struct text *out)
{
	scoped_vec struct objects task = { 0 };
	object_list(python, object_get(python, job, "task"), 1, &task);
	text_add(out, " of ");
	if (!callable_name(python, task.len ? task.at[0] : object_get(python, job, "fn"), out))
		text_truncate(out, out->len - strlen(" of "));
}

// Where a future's job is. It is made once for each search, as many threads may wait.
struct job {
	uint64_t item;
	struct thread_view *runner;	  // the worker that has it now; or else
	const struct python_call *server; // a worker's or a manager's call, whose executor has it
	uint64_t queue;
};

struct worker {
	struct thread_view *thread;
	uint64_t queue;
};

struct jobs {
	int64_t search;
	struct map numbers; // by future
	VEC(struct job) all;
	VEC(struct worker) workers; // of the executors that have threads
};

static void jobs_fini(void *state)
{
	map_fini(&((struct jobs *)state)->numbers);
	vec_fini(&((struct jobs *)state)->all);
	vec_fini(&((struct jobs *)state)->workers);
}

static void add_job(struct jobs *jobs, struct python *python, struct job job)
{
	bool is_new;
	map_number(&jobs->numbers, object_get(python, job.item, "future"), 0, &is_new);
	if (is_new)
		vec_push(&jobs->all, job);
}

// In 3.8 the manager is a function, whose variables have the names that its attributes have later.
static uint64_t manager_get(struct python *python, const struct python_call *manager,
			    const char *name)
{
	return call_get(python, manager, name)
		       ?: object_get(python, call_self(python, manager), name);
}

static void list_jobs(struct process_view *process, struct jobs *jobs)
{
	struct python *python = interpreter_of(process);
	scoped_vec struct objects queues = { 0 }, items = { 0 };
	vec_each(thread, &process->threads) {
		const struct python_calls *calls = study_calls(*thread);
		const struct python_call *running =
			calls_find(calls, "concurrent.futures.thread", "_worker");
		const struct python_call *manager =
			calls_find(calls, "concurrent.futures.process", "run")
				?: calls_find(calls, "concurrent.futures.process",
					      "_queue_management_worker");
		uint64_t item = calls_find(calls, "concurrent.futures.thread", "run")
					? call_get(python, running, "work_item")
					: 0;
		if (item)
			add_job(jobs, python, (struct job){ item, .runner = *thread });
		uint64_t queue = manager ? manager_get(python, manager, "pending_work_items")
					 : call_get(python, running, "work_queue");
		if (running)
			vec_push(&jobs->workers, { *thread, queue });
		if (!queue || objects_contain(&queues, queue))
			continue;
		vec_push(&queues, queue);
		items.len = 0;
		object_list(python, queue, MAX_JOBS, &items);
		vec_each(queued, &items)
			add_job(jobs, python,
				(struct job){ *queued, .server = manager ?: running,
					      .queue = queue });
	}
}

static const struct jobs *jobs_of(struct process_view *process)
{
	static const struct part part = { sizeof(struct jobs), jobs_fini };
	struct jobs *jobs = part_of(&process->parts, &part);
	if (jobs->search != process->context->searches) {
		jobs_fini(jobs);
		jobs->search = process->context->searches;
		list_jobs(process, jobs);
	}
	return jobs;
}

static const struct job *job_of(struct process_view *process, uint64_t future)
{
	const struct jobs *jobs = jobs_of(process);
	uint64_t number = map_get(&jobs->numbers, future, 0);
	return number ? vec_item(&jobs->all, number - 1) : NULL;
}

static bool waits_for_own_queue(const struct worker *worker)
{
	const struct python_wait *found = &study_of(worker->thread)->found;
	const struct job *job = found->kind == PYTHON_FUTURE
					? job_of(worker->thread->process, found->object)
					: NULL;
	return job && job->queue == worker->queue;
}

// Any of them could run it. Those of a large pool that wait for its queue too are named in a ring,
// each by the one before, which says the same without every pair. Returns how many there are.
static size_t add_threads(struct thread_view *waiter, uint64_t queue)
{
	const struct jobs *jobs = jobs_of(waiter->process);
	size_t count = 0, own = 0;
	vec_each(worker, &jobs->workers) {
		count += worker->queue == queue;
		if (worker->thread != waiter || worker->queue != queue)
			continue;
		own = (size_t)(worker - jobs->workers.at);
		waiter->wait.cause = &starved;
	}
	bool has_next = false;
	for (size_t i = 1; i <= jobs->workers.len; i++) {
		const struct worker *worker = &jobs->workers.at[(own + i) % jobs->workers.len];
		bool is_in_ring = worker->queue == queue && count > MAX_NAMED_WORKERS &&
				  waits_for_own_queue(worker);
		if (worker->queue == queue && !(is_in_ring && has_next))
			view_add_holder(waiter, worker->thread);
		has_next |= is_in_ring;
	}
	return count;
}

static bool add_executor(struct thread_view *waiter, const struct job *job, struct text *note)
{
	struct python *python = interpreter_of(waiter->process);
	bool has_threads = same_string(job->server->module, "concurrent.futures.thread");
	uint64_t executor =
		peek_content(python, manager_get(python, job->server, "executor_reference"));
	size_t count = 0;
	if (has_threads) {
		count = add_threads(waiter, job->queue);
	} else {
		count = add_workers(waiter, manager_get(python, job->server, "processes"));
		add_carriers(waiter, job->server->module);
	}
	text_add(note, has_threads ? ", queued on " : ", given to ");
	add_name(waiter, executor, "an executor", note);
	text_printf(note, " with %zu worker%s", count, plural((int64_t)count));
	return count;
}

// False if it is not known who is to complete it.
static bool add_future(struct thread_view *waiter, uint64_t future, struct text *note)
{
	const struct job *job = job_of(waiter->process, future);
	if (!job)
		return python_find_loop_of(waiter, future, note);
	add_function(interpreter_of(waiter->process), job->item, note);
	if (!job->runner)
		return add_executor(waiter, job, note);
	view_add_holder(waiter, job->runner);
	return true;
}

static void forget_holders(struct thread_view *thread)
{
	thread->wait.holders.len = 0;
	thread->wait.cause = NULL;
}

void python_find_executors(struct thread_view *thread)
{
	struct python *python = interpreter_of(thread->process);
	const struct python_wait *found = &study_of(thread)->found;
	scoped_vec struct objects futures = { 0 };
	if (found->kind == PYTHON_FUTURE)
		vec_push(&futures, found->object);
	else
		object_list(python, found->object, MAX_JOBS, &futures);
	struct text *note = study_new_note(thread);
	forget_holders(thread);
	thread->wait.certainty = CERTAINTY_LIKELY;
	size_t open = 0;
	bool knows_all = true;
	vec_each(future, &futures) {
		uint64_t state = object_get(python, *future, "_state");
		scoped_text more = { 0 };
		if ((key_is(python, state, "PENDING") || key_is(python, state, "RUNNING")) &&
		    open++ < MAX_FUTURES)
			knows_all &= add_future(thread, *future, open == 1 ? note : &more);
	}
	if (!knows_all || open > MAX_FUTURES)
		forget_holders(thread);
	else if (!thread->wait.cause && open)
		thread->wait.cause_if_idle = &lost_future;
}

// Its first workers are started before its threads are.
static size_t count_replaced(struct python *python, uint64_t pool)
{
	scoped_vec struct objects workers = { 0 };
	object_list(python, object_get(python, pool, "_pool"), MAX_WORKERS, &workers);
	int64_t handler = object_get_number(python, pool, "_worker_handler._native_id");
	size_t count = 0;
	vec_each(worker, &workers)
		count += handler && object_get_number(python, *worker, "_popen.pid") > handler;
	return object_get(python, pool, "_maxtasksperchild") ? 0 : count;
}

void python_find_pool(struct thread_view *thread)
{
	struct python *python = interpreter_of(thread->process);
	uint64_t result = study_of(thread)->found.object,
		 pool = object_get(python, result, "_pool");
	struct text *note = study_new_note(thread);
	vec_each(call, study_calls(thread)) {
		scoped_text function = { 0 };
		if (same_string(call->module, "multiprocessing.pool") && !note->len &&
		    callable_name(python, call_get(python, call, "func"), &function))
			text_printf(note, " of %s", function.at);
	}
	text_add(note, ", on ");
	add_name(thread, pool, "a pool", note);
	int64_t left = object_get_number(python, result, "_number_left");
	if (left)
		text_printf(note, ", with %" PRId64 " part%s missing", left, plural(left));
	size_t replaced = count_replaced(python, pool);
	if (replaced)
		text_printf(note, "; %zu of its workers ended and had to be replaced", replaced);
	forget_holders(thread);
	thread->wait.certainty = CERTAINTY_LIKELY;
	if (pool &&
	    !thread_of_object(thread->process, object_get(python, pool, "_result_handler"))) {
		thread->wait.owner_fate =
			thread->wait.may_be_inherited ? OWNER_LEFT_BY_FORK : OWNER_EXITED;
		thread->wait.cause =
			thread->wait.may_be_inherited ? &lost_future
			: key_is(python, object_get(python, pool, "_result_handler._state"),
				 "TERMINATE")
				? &terminated
				: &no_handler;
	} else if (add_workers(thread, object_get(python, pool, "_pool"))) {
		add_carriers(thread, "multiprocessing.pool");
		thread->wait.cause_if_idle = &lost;
		vec_each(holder, &thread->wait.holders)
			thread->wait.cause =
				holder->tid == thread->tid ? &starved : thread->wait.cause;
	} else {
		forget_holders(thread);
	}
}

// It asks again every five seconds, to see whether its workers live.
bool python_find_loader(struct thread_view *thread)
{
	static const struct wait_kind batch = { "future",     CLASS_WAKE,
						"waits for",  "the DataLoader's next batch",
						WAKER_THREAD, .is_never_idle = true };
	struct python *python = interpreter_of(thread->process);
	uint64_t loader = call_get(
		python,
		calls_find(study_calls(thread), "torch.utils.data.dataloader", "_try_get_data"),
		"self");
	if (!loader || wait_class(&thread->wait) == CLASS_LOCK)
		return false;
	int64_t timeout_ns = thread->wait.timeout_ns,
		wanted = object_get_number(python, loader, "_rcvd_idx");
	view_set_wait(thread, &batch);
	thread->wait.timeout_ns = timeout_ns;
	thread->wait.is_polled = true;
	thread->wait.certainty = CERTAINTY_LIKELY;
	// Each batch that is out has its worker's number first in a tuple.
	scoped_vec struct objects info = { 0 }, workers = { 0 };
	for (struct items items = dict_items(python, object_get(python, loader, "_task_info"));
	     items_next(python, &items);)
		if (object_signed(python, items.key) == wanted)
			object_list(python, items.value, 1, &info);
	object_list(python, object_get(python, loader, "_workers"), MAX_WORKERS, &workers);
	uint64_t number = info.len ? object_integer(python, info.at[0]) : UINT64_MAX;
	if (number < workers.len) {
		text_printf(study_new_note(thread),
			    ", number %" PRId64 ", from its worker %" PRIu64, wanted, number);
		add_worker(thread, workers.at[number]);
	}
	return true;
}
