#include "symbolize/runtimes/python/awaits.h"

#include "symbolize/runtimes/python/holders.h"
#include "symbolize/runtimes/python/naming.h"
#include "symbolize/runtimes/python/tasks.h"

enum {
	MAX_TASKS = 100000,
	MAX_CHILDREN = 4096,
	MAX_NAMED = 1000 // tasks whose objects get names, which takes ten times as long as the rest
};

// clang-format off
static const struct wait_kind
	task_end = { "join", CLASS_EXIT, "awaits", .noun = "a task" },
	bare_future = { "future", CLASS_WAKE, "awaits", "a future", .waker = WAKER_THREAD },
	transfer = { "socket", CLASS_OUTSIDE, "awaits", .noun = "a connection or a child process" };
// clang-format on

struct listing {
	struct process_view *process;
	struct python *python;
	struct objects tasks;
	struct map is_task;
	struct map takers;  // by lock and a number from 0; made when it is first needed
	struct map leaders; // by runner: the task that it runs until that is done
	bool has_takers;
	size_t named;
};

static void list_takers(struct listing *listing)
{
	vec_each(task, &listing->tasks) {
		scoped_vec struct python_calls calls = { 0 };
		scoped_vec struct objects entered = { 0 };
		python_read_task(listing->python, *task, &calls);
		calls_list_entered(listing->python, &calls, &entered);
		vec_each(lock, &entered) {
			uint64_t count = map_get(&listing->takers, *lock, UINT64_MAX);
			map_put(&listing->takers, *lock, count, *task);
			map_put(&listing->takers, *lock, UINT64_MAX, count + 1);
		}
	}
	listing->has_takers = true;
}

static void add_takers(struct listing *listing, struct task *task, uint64_t lock)
{
	if (!listing->has_takers)
		list_takers(listing);
	for (uint64_t i = 0, taker;
	     i < MAX_CHILDREN && (taker = map_get(&listing->takers, lock, i)); i++)
		vec_push(&task->awaited, taker);
}

static void await_object(struct listing *listing, struct task *task,
			 const struct python_calls *calls, struct python_wait found)
{
	struct wait *wait = &task->wait;
	scoped_text name = { 0 };
	wait->kind = python_wait_kind(found.kind);
	wait->address = found.object;
	wait->cause = python_wait_cause(found.kind);
	if (listing->named++ < MAX_NAMED &&
	    name_in_calls(listing->python, calls, found.object, &name))
		wait_set_name(wait, name.at);
	if (found.kind == PYTHON_TASK_LOCK || found.kind == PYTHON_SEMAPHORE)
		add_takers(listing, task, found.object);
	if (found.kind == PYTHON_SEMAPHORE && task->awaited.len)
		wait->cause = python_permits_cause();
	wait_describe_object(wait, &task->awaits);
	if (found.call)
		text_printf(&task->awaits, " (%s)", found.call);
	python_describe_state(listing->python, &found, &task->awaits);
	if (!task->awaited.len)
		return;
	text_add(&task->awaits, ", likely held by task \"");
	python_name_task(listing->python, task->awaited.at[0], &task->awaits);
	text_char(&task->awaits, '"');
	if (task->awaited.len > 1)
		text_printf(&task->awaits, " and %zu more", task->awaited.len - 1);
}

// Those of a gather, a wait or a TaskGroup. It is not known which of them is the one that matters.
static void await_children(struct listing *listing, struct task *task, uint64_t collection)
{
	scoped_vec struct objects children = { 0 };
	object_list(listing->python, collection, MAX_CHILDREN, &children);
	struct task_end end;
	vec_each(child, &children)
		if (map_get(&listing->is_task, *child, 0) &&
		    !python_task_has_ended(listing->python, *child, &end))
			vec_push(&task->awaited, *child);
	task->wait.kind = task->awaited.len ? &task_end : &bare_future;
	task->wait.holders_are_suspects = true;
}

static void await_future(struct listing *listing, struct task *task,
			 const struct python_calls *calls, uint64_t waiter)
{
	struct python *python = listing->python;
	const struct python_call *inner = calls->at;
	struct type_name type = object_type_name(python, waiter);
	scoped_text name = { 0 };
	task->wait.kind = &bare_future;
	if (call_is(inner, "asyncio.tasks", "sleep")) {
		task->wait.kind = &wait_sleep;
	} else if (same_string(type.text, "_GatheringFuture")) {
		await_children(listing, task, object_get(python, waiter, "_children"));
	} else if (call_is(inner, "asyncio.tasks", "_wait")) {
		await_children(listing, task, call_self(python, inner));
	} else if (same_string(inner->module, "asyncio.taskgroups")) {
		await_children(listing, task, call_get(python, inner, "self._tasks"));
	} else if (call_is(inner, "asyncio.tasks", "wait_for") ||
		   call_is(inner, "asyncio.tasks", "_cancel_and_wait")) {
		task->wait.kind = &task_end;
		vec_push(&task->awaited, call_get(python, inner, "fut"));
	} else if (inner && starts_with(inner->module, "asyncio.")) {
		task->wait.kind = &transfer;
		task->wait.role = call_is(inner, "asyncio.base_events", "serve_forever")
					  ? ROLE_SERVER
					  : ROLE_UNKNOWN;
	} else if (listing->named++ < MAX_NAMED && name_in_calls(python, calls, waiter, &name)) {
		task->wait.address = waiter;
		wait_set_name(&task->wait, name.at);
	}
	text_add(&task->awaits, same_string(type.text, "_GatheringFuture") ? "asyncio.gather"
				: ends_with(type.text, "Future")	   ? "a future"
									   : type.text);
	if (name.len)
		text_printf(&task->awaits, ", %s", name.at);
}

static void decode(struct listing *listing, struct task *task, const struct python_calls *calls)
{
	struct python *python = listing->python;
	uint64_t waiter = python_task_waiter(python, task->address);
	size_t caller = 0;
	struct python_wait found = python_wait_in(python, calls, true, &caller);
	task->wait.certainty = CERTAINTY_LIKELY;
	task->wait.in_memory = true;
	task->wait.was_cancelled = python_task_was_cancelled(python, task->address);
	if (!waiter)
		return;
	if (found.kind) {
		await_object(listing, task, calls, found);
	} else if (ends_with(object_type_name(python, waiter).text, "Task")) {
		task->wait.kind = &task_end;
		vec_push(&task->awaited, waiter);
		text_add(&task->awaits, "task \"");
		python_name_task(python, waiter, &task->awaits);
		text_char(&task->awaits, '"');
	} else {
		await_future(listing, task, calls, waiter);
	}
}

static uint64_t leader_of(struct listing *listing, int runner)
{
	if (!map_get(&listing->leaders, (uint64_t)runner, 0)) {
		scoped_vec struct python_calls calls = { 0 };
		calls_read(listing->python, runner, &calls);
		map_put(&listing->leaders, (uint64_t)runner, 0,
			call_get(listing->python,
				 calls_find(&calls, "asyncio.base_events", "run_until_complete"),
				 "future")
				?: 1);
	}
	return map_get(&listing->leaders, (uint64_t)runner, 0);
}

static void visit_task(struct listing *listing, uint64_t address,
		       const struct task_visitor *visitor)
{
	struct python *python = listing->python;
	scoped_vec struct python_calls calls = { 0 };
	python_read_task(python, address, &calls);
	struct task task = { .kind = "asyncio", .address = address };
	wait_clear(&task.wait);
	const struct source_site *site;
	vec_each(call, &calls)
		if (python_name_link(python, &call->link, source_sites_of(listing->process),
				     &site) &&
		    site)
			vec_push(&task.frames, { .address = (uintptr_t)site });
	if (task.frames.len) {
		uint64_t ident = python_task_runner(python, address);
		task.runner = ident ? python_thread_id(python, ident) : 0;
		task.leads = task.runner && leader_of(listing, task.runner) == address;
		python_name_task(python, address, &task.name);
		decode(listing, &task, &calls);
		visitor->visit(&task, visitor->context);
	}
	text_fini(&task.name);
	text_fini(&task.awaits);
	vec_fini(&task.frames);
	vec_fini(&task.awaited);
	wait_clear(&task.wait);
}

bool python_each_task(struct process_view *process, const struct task_visitor *visitor)
{
	struct listing listing = { process, .python = interpreter_of(process) };
	python_refresh(listing.python, false);
	python_expect_modules(listing.python);
	python_list_tasks(listing.python, MAX_TASKS, &listing.tasks);
	bool is_whole = listing.tasks.len < MAX_TASKS;
	listing.tasks.len = listing.tasks.len > visitor->most ? 0 : listing.tasks.len;
	memory_cache_resize(&listing.python->cache,
			    listing.tasks.len > FEW_LINES ? MANY_LINES : FEW_LINES);
	vec_each(task, &listing.tasks)
		map_put(&listing.is_task, *task, 0, 1);
	vec_each(task, &listing.tasks)
		visit_task(&listing, *task, visitor);
	memory_cache_resize(&listing.python->cache, FEW_LINES);
	vec_fini(&listing.tasks);
	map_fini(&listing.is_task);
	map_fini(&listing.takers);
	map_fini(&listing.leaders);
	return is_whole;
}
