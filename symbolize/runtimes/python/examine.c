#include "symbolize/runtimes/python/examine.h"

#include <inttypes.h>
#include <signal.h>

#include "symbolize/runtimes/frames.h"
#include "symbolize/runtimes/python/departed.h"
#include "symbolize/runtimes/python/event_loops.h"
#include "symbolize/runtimes/python/file_locks.h"
#include "symbolize/runtimes/python/holders.h"
#include "symbolize/runtimes/python/naming.h"
#include "symbolize/runtimes/python/pools.h"
#include "symbolize/runtimes/python/roles.h"

enum {
	MAX_HANDLER_ARGUMENTS = 4 // with `self`, or those of a partial
};

// clang-format off
static const struct cause
	never_fed = { "queue-never-fed", "waits for an item from ", ", into which nobody is left to put one",
		"have the producers put a sentinel on every way out, errors included, or get() with a timeout and check that they live" },
	left_by_fork = { "inherited-over-fork", "waits on ", ", which came over a fork, while the threads that served it did not",
		"make it and its threads anew in the child, or start the child with spawn" };
// clang-format on

static bool is_exiting(const struct thread_view *thread)
{
	const struct python_calls *calls = study_calls(thread);
	if (calls_find(calls, "threading", "_shutdown") ||
	    calls_find(calls, "multiprocessing.util", "_exit_function"))
		return true;
	const struct python *python = interpreter_of(thread->process);
	vec_each(frame, &thread->backtrace.frames)
		if (thread->is_main && frame->module == python->module &&
		    symbol_is_among(frame_function(*frame), NAMES("Py_FinalizeEx", "_Py_Finalize")))
			return true;
	return false;
}

// A handler is given a signal's number and the frame that it interrupted, perhaps as its *args.
static bool has_signal_arguments(struct python *python, const struct python_call *call)
{
	scoped_vec struct variables variables = { 0 };
	scoped_vec struct objects values = { 0 };
	call_list_variables(python, call, &variables);
	for (size_t i = 0; i < MIN(variables.len, MAX_HANDLER_ARGUMENTS); i++)
		if (object_is(python, variables.at[i].value, "tuple"))
			object_list(python, variables.at[i].value, MAX_HANDLER_ARGUMENTS, &values);
		else
			vec_push(&values, variables.at[i].value);
	for (size_t i = 1; i < values.len; i++)
		if (object_is(python, values.at[i], "frame") &&
		    object_is(python, values.at[i - 1], "int") &&
		    object_integer(python, values.at[i - 1]) - 1 < NSIG)
			return true;
	return false;
}

static bool is_in_handler(const struct thread_view *thread)
{
	const struct python_calls *calls = study_calls(thread);
	for (size_t i = 0; thread->is_main && i + 1 < calls->len; i++)
		if (!calls->at[i].is_standard &&
		    has_signal_arguments(interpreter_of(thread->process), &calls->at[i]))
			return true;
	return false;
}

// A lock or a pipe may be a part of what the user has a name for, such as a Condition or a Queue.
static void name_object(struct thread_view *thread)
{
	struct python *python = interpreter_of(thread->process);
	const struct python_calls *calls = study_calls(thread);
	const struct python_wait *found = &study_of(thread)->found;
	scoped_text name = { 0 };
	if (found->kind == PYTHON_JOIN || found->kind == PYTHON_IMPORT ||
	    (found->kind && thread->wait.name))
		return;
	bool is_named = found->kind && name_in_calls(python, calls, found->object, &name);
	bool is_part = !found->kind || wait_class(&thread->wait) == CLASS_LOCK;
	size_t depth = 0;
	while (depth < calls->len && python_module_waits(calls->at[depth].module) &&
	       !same_string(calls->at[depth].function, "run"))
		depth++;
	while (is_part && !is_named && depth--)
		is_named =
			name_in_calls(python, calls, call_self(python, &calls->at[depth]), &name);
	if (is_named && thread->wait.in_memory)
		wait_set_name(&thread->wait, name.at);
	else if (is_named)
		text_printf(study_new_note(thread), " on %s", name.at);
}

// Two threads in one function call different locks by the same parameter.
static void tell_from_namesakes(struct thread_view *thread)
{
	struct wait *wait = &thread->wait;
	vec_each(entry, &thread->process->threads) {
		const struct wait *other = &(*entry)->wait;
		if (!wait->name || !other->name || other->kind != wait->kind ||
		    other->address == wait->address || !starts_with(other->name, wait->name))
			continue;
		const char *rest = other->name + strlen(wait->name);
		if (*rest && !starts_with(rest, " at 0x"))
			continue;
		scoped_free char *name = must_format("%s at 0x%" PRIx64, wait->name, wait->address);
		wait_set_name(wait, name);
		return;
	}
}

// It is for what stays the same while the thread does not move.
static void examine_once(struct thread_view *thread)
{
	study_new_note(thread);
	enum wait_role role = python_role_of(thread);
	if (!role) {
		name_object(thread);
		if (wait_class(&thread->wait) == CLASS_LOCK && thread->wait.in_memory)
			tell_from_namesakes(thread);
		python_examine_loop(thread);
	}
	thread->wait.role = role ?: thread->wait.role;
	thread->wait.is_in_exit |= is_exiting(thread);
	thread->wait.is_in_handler = is_in_handler(thread);
}

// With a timeout it polls the pipe, and its caller most likely asks again.
static void await_item(struct wait *wait)
{
	wait->cause = &never_fed;
	wait->is_polled = wait->kind == &wait_poll;
}

static void find_holders(struct thread_view *thread)
{
	const struct python_wait *found = &study_of(thread)->found;
	struct wait *wait = &thread->wait;
	if (python_find_loader(thread) || (wait->shared && python_find_process_lock(thread)))
		return;
	if (found->kind == PYTHON_LOCK || found->kind == PYTHON_SEMAPHORE)
		python_find_takers(thread);
	else if (found->kind == PYTHON_SHUTDOWN)
		python_find_non_daemons(thread);
	else if (found->kind == PYTHON_FUTURE || found->kind == PYTHON_FUTURES)
		python_find_executors(thread);
	else if (found->kind == PYTHON_POOL_RESULT)
		python_find_pool(thread);
	else if (same_string(found->call, "multiprocessing.Queue.get") && !wait->in_memory)
		await_item(wait);
	else if (found->kind)
		wait->cause = python_wait_cause(found->kind);
}

void python_examine(struct thread_view *thread)
{
	struct study *study = study_of(thread);
	struct wait *wait = &thread->wait;
	if (!interpreter_runs_in(thread) || thread->object.reader->is_still_wanted ||
	    !study_calls(thread)->len)
		return;
	peek_afresh(interpreter_of(thread->process));
	if (!study->is_examined)
		examine_once(thread);
	study->is_examined = true;
	if (wait->role == ROLE_WORKER || wait->role == ROLE_HOUSEKEEPING)
		return;
	python_find_lock_attempt(thread);
	find_holders(thread);
	if (study->found.kind && wait_class(wait) == CLASS_WAKE && !wait->holders.len &&
	    thread->is_main && thread->process->is_forked && wait->owner_fate == OWNER_PRESENT &&
	    python_lost_threads_in_fork(thread->process) &&
	    (wait->may_be_inherited || wait->kind->is_never_idle))
		wait->cause = &left_by_fork;
}
