#include "symbolize/runtimes/python/study.h"

enum {
	MAX_GENERATIONS = 3 // a fork server stands between a process and its workers
};

static void study_fini(void *state)
{
	struct study *study = state;
	text_fini(&study->note);
	vec_fini(&study->calls);
	vec_fini(&study->entered);
}

struct study *study_of(const struct thread_view *thread)
{
	static const struct part part = { sizeof(struct study), study_fini };
	return part_of(&thread->parts, &part);
}

// The note stays, as a thread that comes back to the same wait is given what was found for it.
void study_forget(const struct thread_view *thread)
{
	if (!interpreter_of(thread->process))
		return;
	struct study *study = study_of(thread);
	study->found = (struct python_wait){ 0 };
	study->has_calls = study->has_entered = study->is_examined = false;
}

const struct python_calls *study_calls(const struct thread_view *thread)
{
	struct study *study = study_of(thread);
	if (study->has_calls)
		return &study->calls;
	study->has_calls = true;
	study->calls.len = 0;
	if (interpreter_runs_in(thread))
		calls_read(interpreter_of(thread->process), thread->own_tid, &study->calls);
	return &study->calls;
}

void calls_list_entered(struct python *python, const struct python_calls *calls,
			struct objects *out)
{
	scoped_vec struct objects managers = { 0 }, released = { 0 };
	// A worker of multiprocessing never returns to the blocks that it was forked in.
	for (size_t i = 0;
	     i < calls->len && !call_is(&calls->at[i], "multiprocessing.process", "_bootstrap");
	     i++)
		call_list_entered(python, &calls->at[i], &managers);
	for (size_t i = 0; i < calls->len && python_module_waits(calls->at[i].module); i++) {
		uint64_t self = call_self(python, &calls->at[i]);
		if (same_string(calls->at[i].function, "wait") &&
		    object_is_a(python, self, "Condition"))
			vec_push(&released, object_get(python, self, "_lock"));
	}
	vec_each(manager, &managers) {
		uint64_t held = object_is_a(python, *manager, "Condition")
					? object_get(python, *manager, "_lock")
					: *manager;
		if (!objects_contain(&released, held))
			vec_push(out, held);
	}
}

const struct objects *study_entered(const struct thread_view *thread)
{
	struct study *study = study_of(thread);
	if (!study->has_entered) {
		study->has_entered = true;
		study->entered.len = 0;
		calls_list_entered(interpreter_of(thread->process), study_calls(thread),
				   &study->entered);
	}
	return &study->entered;
}

const struct python_call *study_running_test(const struct thread_view *thread)
{
	struct python *python =
		interpreter_runs_in(thread) ? interpreter_of(thread->process) : NULL;
	if (!python)
		return NULL;
	peek_afresh(python);
	if (thread->is_main)
		python_expect_modules(python);
	return python_module_globals(python, MODULE_PYTEST)
		       ? calls_find(study_calls(thread), "_pytest.runner",
				    "pytest_runtest_protocol")
		       : NULL;
}

void study_describe(struct thread_view *thread, struct text *out)
{
	text_add(out, text_string(&study_of(thread)->note));
}

struct text *study_new_note(struct thread_view *thread)
{
	static const struct object_reader noted = { .describe = study_describe };
	if (!thread->object.reader->describe && !thread->object.reader->owner)
		thread->object.reader = &noted;
	text_truncate(&study_of(thread)->note, 0);
	return &study_of(thread)->note;
}

struct thread_view *thread_by_ident(struct process_view *process, uint64_t ident)
{
	int tid = ident ? python_thread_id(interpreter_of(process), ident) : 0;
	vec_each(thread, &process->threads)
		if (tid && (*thread)->own_tid == tid)
			return *thread;
	return NULL;
}

static bool descends_from(const struct process_view *process, const struct process_view *ancestor)
{
	for (int i = 0; process && i < MAX_GENERATIONS; i++)
		if ((process = process->parent) == ancestor)
			return true;
	return false;
}

struct thread_view *thread_of_object(struct process_view *process, uint64_t object)
{
	struct python *python = interpreter_of(process);
	int64_t pid = object_get_number(python, object, "_popen.pid");
	if (!pid)
		return thread_by_ident(
			process, object_integer(python, object_get(python, object, "_ident")));
	vec_each(other, &process->context->processes)
		for (size_t i = 0; descends_from(*other, process) && i < (*other)->threads.len; i++)
			if ((*other)->threads.at[i]->is_main &&
			    (*other)->threads.at[i]->own_tid == pid)
				return (*other)->threads.at[i];
	return NULL;
}
