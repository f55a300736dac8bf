#include "symbolize/runtimes/python/event_loops.h"

#include "symbolize/runtimes/python/tasks.h"

enum {
	MAX_CALLBACKS = 4096,
	MAX_CELLS = 64,
	MAX_CANDIDATES = 512,
	MAX_TASKS = 1000,
};

// clang-format off
static const struct wait_kind idle_loop = { "poll", CLASS_WAKE, "runs", "an event loop that has nothing to do", .waker = WAKER_THREAD };

static const struct cause
	own_loop = { "loop-waits-for-itself", "blocks its event loop to wait for ", ", which only that loop could run",
		"await it instead, or make the blocking call from another thread" },
	stopped_loop = { "lost-task", "waits for ", ", but the event loop that is to run its coroutine is not running",
		"finish or cancel the loop's work before stopping it, and give it none afterwards; a loop's thread does not survive fork" },
	in_paused_loop = { "loop-waits-for-itself", "wants ", ", which a task holds across an await, while its event loop is not running",
		"let the loop run until that task is done, or do not await inside the block" },
	across_await = { "loop-waits-for-itself", "blocks its event loop to wait for ", ", which a task of that loop holds across an await",
		"use an asyncio.Lock, or do not await inside the block" };
// clang-format on

static bool is_between_callbacks(const struct python_calls *calls)
{
	return calls->len > 1 && call_is(&calls->at[1], "asyncio.base_events", "_run_once") &&
	       same_string(calls->at[0].module, "selectors");
}

void python_examine_loop(struct thread_view *thread)
{
	struct python *python = interpreter_of(thread->process);
	const struct python_calls *calls = study_calls(thread);
	if (!is_between_callbacks(calls)) {
		// A child of multiprocessing's never returns to the loop that it was forked in.
		const struct python_call *run = calls_find(calls, "asyncio.events", "_run"),
					 *birth = calls_find(calls, "multiprocessing.process",
							     "_bootstrap");
		thread->wait.blocks_tasks = run && !(birth && birth < run);
		return;
	}
	// With no signal handler, and no descriptor but the one that wakes it, only its tasks and
	// other threads can give it work.
	int64_t timeout_ns = thread->wait.timeout_ns;
	if (object_length(python, call_get(python, &calls->at[1], "self._selector._fd_to_key")) ==
		    1 &&
	    !object_length(python, call_get(python, &calls->at[1], "self._signal_handlers"))) {
		view_set_wait(thread, &idle_loop);
		thread->wait.timeout_ns = timeout_ns;
	} else {
		thread->wait.remark = "as an event loop whose tasks all wait";
	}
	thread->wait.runs_tasks = true;
	thread->wait.is_in_exit = calls_find(calls, "asyncio.runners", "_cancel_all_tasks");
}

static void list_closure(struct python *python, uint64_t callback, struct objects *out)
{
	size_t first = out->len;
	if (object_is(python, callback, "function"))
		object_list(python, peek_word(python, callback, python->at.function_closure),
			    MAX_CELLS, out);
	for (size_t i = first; i < out->len; i++)
		out->at[i] = peek_content(python, out->at[i]);
}

// Until the loop has begun the coroutine, a closure over the future is among its ready callbacks.
static bool has_yet_to_begin(struct python *python, uint64_t loop, uint64_t future)
{
	scoped_vec struct objects handles = { 0 }, captured = { 0 };
	object_list(python, object_get(python, loop, "_ready"), MAX_CALLBACKS, &handles);
	vec_each(handle, &handles)
		list_closure(python, object_get(python, *handle, "_callback"), &captured);
	return objects_contain(&captured, future);
}

// From then on, one over the loop is among the future's own.
static uint64_t loop_that_began(struct python *python, uint64_t future)
{
	scoped_vec struct objects callbacks = { 0 }, captured = { 0 };
	object_list(python, object_get(python, future, "_done_callbacks"), MAX_CELLS, &callbacks);
	vec_each(callback, &callbacks)
		list_closure(python, *callback, &captured);
	bool has_task = false;
	uint64_t loop = 0;
	vec_each(object, &captured) {
		has_task |= ends_with(object_type_name(python, *object).text, "Task");
		loop = object_is_a(python, *object, "BaseEventLoop") ? *object : loop;
	}
	return has_task ? loop : 0;
}

static void add_values(struct python *python, struct items items, struct objects *out)
{
	while (out->len < MAX_CANDIDATES && items_next(python, &items))
		vec_push(out, items.value);
}

// The loops that run, and then all that the waiter's own code has at hand.
static void list_candidates(struct thread_view *waiter, struct objects *out)
{
	struct python *python = interpreter_of(waiter->process);
	vec_each(other, &waiter->process->threads) {
		const struct python_call *run =
			calls_find(study_calls(*other), "asyncio.base_events", "_run_once");
		if (run)
			vec_push(out, call_self(python, run));
	}
	const struct python_call *call = study_calls(waiter)->at;
	while (call < &vec_last(study_calls(waiter)) && call->is_standard)
		call++;
	scoped_vec struct variables variables = { 0 };
	call_list_variables(python, call, &variables);
	vec_each(variable, &variables) {
		vec_push(out, variable->value);
		add_values(python, attribute_items(python, variable->value), out);
	}
	add_values(python, dict_items(python, call_globals(python, call)), out);
}

static uint64_t loop_that_will_begin(struct thread_view *waiter, uint64_t future)
{
	struct python *python = interpreter_of(waiter->process);
	scoped_vec struct objects candidates = { 0 };
	if (python_module_globals(python, MODULE_ASYNCIO))
		list_candidates(waiter, &candidates);
	vec_each(loop, &candidates)
		if (object_is_a(python, *loop, "BaseEventLoop") &&
		    has_yet_to_begin(python, *loop, future))
			return *loop;
	return 0;
}

bool python_find_loop_of(struct thread_view *waiter, uint64_t future, struct text *note)
{
	struct python *python = interpreter_of(waiter->process);
	uint64_t began = loop_that_began(python, future),
		 loop = began ?: loop_that_will_begin(waiter, future);
	if (!loop)
		return false;
	text_add(note, began ? ", of a coroutine on an event loop"
			     : ", of a coroutine that its event loop has not begun");
	struct thread_view *runner = thread_by_ident(
		waiter->process, object_integer(python, object_get(python, loop, "_thread_id")));
	// Any other thread could yet start the loop, so none is its holder.
	if (!runner) {
		waiter->wait.cause = &stopped_loop;
		return true;
	}
	if (began && is_between_callbacks(study_calls(runner)))
		return false;
	view_add_holder(waiter, runner);
	waiter->wait.cause = runner == waiter ? &own_loop : waiter->wait.cause;
	return true;
}

bool python_find_task_in_lock(struct thread_view *waiter)
{
	struct python *python = interpreter_of(waiter->process);
	scoped_vec struct objects tasks = { 0 };
	python_list_tasks(python, MAX_TASKS, &tasks);
	vec_each(task, &tasks) {
		scoped_vec struct python_calls calls = { 0 };
		scoped_vec struct objects entered = { 0 };
		python_read_task(python, *task, &calls);
		calls_list_entered(python, &calls, &entered);
		if (!objects_contain(&entered, study_of(waiter)->found.object))
			continue;
		struct thread_view *runner =
			thread_by_ident(waiter->process, python_task_runner(python, *task));
		struct text *note = study_new_note(waiter);
		text_add(note, ", which task \"");
		python_name_task(python, *task, note);
		text_printf(note, "\" has taken in %s", vec_last(&calls).function);
		if (runner)
			view_add_holder(waiter, runner);
		waiter->wait.cause = !runner		? &in_paused_loop
				     : runner == waiter ? &across_await
							: NULL;
		return true;
	}
	return false;
}
