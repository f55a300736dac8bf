#include "symbolize/runtimes/python/departed.h"

#include <inttypes.h>

#include "symbolize/runtimes/python/study.h"
#include "symbolize/runtimes/python/tasks.h"

enum {
	MAX_OBJECTS = 1024,
	MAX_ITEMS = 32,
	MAX_STACKS = 32,
	MAX_TRACEBACK = 64,
};

struct search {
	struct process_view *process;
	struct python *python;
	const struct departure_visitor *visitor;
	struct map seen;
};

static void report(struct search *search, struct departure *departure)
{
	search->visitor->visit(departure, search->visitor->context);
	text_fini(&departure->name);
	text_fini(&departure->description);
	vec_fini(&departure->frames);
}

static void list_ended_threads(struct python *python, struct objects *ended)
{
	scoped_vec struct objects all = { 0 }, active = { 0 };
	object_list(python, python_module_variable(python, MODULE_THREADING, "_dangling"),
		    MAX_OBJECTS, &all);
	object_list(python, python_module_variable(python, MODULE_THREADING, "_active"),
		    16 * (size_t)MAX_OBJECTS, &active);
	scoped(map_fini) struct map is_active = { 0 };
	vec_each(thread, &active)
		map_put(&is_active, *thread, 0, 1);
	vec_each(thread, &all)
		if (!map_get(&is_active, *thread, 0) && object_get(python, *thread, "_ident") &&
		    !object_is(python, *thread, "_MainThread"))
			vec_push(ended, *thread);
}

// Ids rise, so one below that of the process is from before it.
static bool predates_process(struct python *python, uint64_t thread)
{
	return python->states.len &&
	       object_get_number(python, thread, "_native_id") < (int64_t)python->states.at[0].tid;
}

bool python_lost_threads_in_fork(struct process_view *process)
{
	struct python *python = interpreter_of(process);
	scoped_vec struct objects ended = { 0 };
	list_ended_threads(python, &ended);
	vec_each(thread, &ended)
		if (predates_process(python, *thread))
			return true;
	return false;
}

static void report_threads(struct search *search)
{
	struct python *python = search->python;
	scoped_vec struct objects ended = { 0 };
	list_ended_threads(python, &ended);
	vec_each(thread, &ended) {
		if (predates_process(python, *thread))
			continue;
		struct departure departure = { "thread", .id = (int)object_get_number(
								 python, *thread, "_native_id") };
		object_string(python, object_get(python, *thread, "_name"), &departure.name);
		// A subclass says what it ran.
		if (!object_is(python, *thread, "Thread"))
			text_printf(&departure.name, " (%s)",
				    object_type_name(python, *thread).text);
		text_add(&departure.description, "has ended");
		report(search, &departure);
	}
}

// `child` has the pid and the return code, which is there once the program has asked for it.
static void report_process(struct search *search, uint64_t child, uint64_t name)
{
	struct python *python = search->python;
	int64_t status = object_get_number(python, child, "returncode");
	if (!object_get(python, child, "returncode"))
		return;
	struct departure departure = { "process", (int)object_get_number(python, child, "pid"),
				       .failed = status != 0 };
	object_string(python, name, &departure.name);
	if (status < 0) {
		text_add(&departure.description, "was killed by ");
		text_signal(&departure.description, (int)-status);
	} else {
		text_printf(&departure.description, "exited with status %" PRId64, status);
	}
	report(search, &departure);
}

// A traceback is a list from the outermost frame on: the next entry, and then the frame's object,
// which from 3.11 has the frame itself after a link. The message may hold secrets.
static void describe_exception(struct search *search, uint64_t exception, uint64_t traceback,
			       struct departure *departure)
{
	struct python *python = search->python;
	departure->failed = true;
	text_printf(&departure->description, "ended with %s",
		    object_type_name(python, exception).text);
	scoped_vec VEC(struct frame) outermost_first = { 0 };
	traceback = object_is(python, traceback, "traceback")
			    ? traceback
			    : peek_word(python, exception, python->at.exception_traceback);
	for (; outermost_first.len < MAX_TRACEBACK && object_is(python, traceback, "traceback");
	     traceback = peek_content(python, traceback)) {
		uint64_t frame = peek_word(python, traceback, python->at.object_size + 8);
		struct python_link link;
		const struct source_site *site;
		if (!python_read_link(python,
				      python->at.minor < 11 ? frame
							    : peek_word(python, frame,
									python->at.object_size + 8),
				      &link))
			break;
		// The frame has moved on since; the entry has the instruction, in bytes.
		uint64_t offset = peek_number(python, traceback, python->at.object_size + 16, 4);
		link.position = python->at.minor < 11
					? offset / (python->at.minor == 10 ? 2 : 1)
					: link.position -
						  (uint64_t)python_offset_of(python, &link) +
						  offset;
		if (python_name_link(python, &link, source_sites_of(search->process), &site) &&
		    site)
			vec_push(&outermost_first, { .address = (uintptr_t)site });
	}
	while (outermost_first.len)
		vec_push(&departure->frames, outermost_first.at[--outermost_first.len]);
}

// Test runners and prompts keep an exception there too, and go on.
static void report_main(struct search *search)
{
	struct python *python = search->python;
	uint64_t exception =
		object_get(python, python_module_variable(python, MODULE_SYS, "last_value"), "");
	if (!exception || !python->states.len)
		return;
	scoped_vec struct python_calls calls = { 0 };
	calls_read(python, (int)python->states.at[0].tid, &calls);
	if (!calls_find(&calls, "threading", "_shutdown") ||
	    python_module_globals(python, MODULE_PYTEST))
		return;
	struct departure departure = { .kind = "task" };
	text_add(&departure.name, "the main program");
	describe_exception(search, exception,
			   python_module_variable(python, MODULE_SYS, "last_traceback"),
			   &departure);
	report(search, &departure);
}

static void report_task(struct search *search, uint64_t task)
{
	struct python *python = search->python;
	struct task_end end;
	if (!python_task_has_ended(python, task, &end) || (!end.exception && !end.was_cancelled))
		return;
	struct departure departure = { "task", .failed = true };
	python_name_task(python, task, &departure.name);
	text_add(&departure.name, " (");
	object_string(python, peek_word(python, end.coroutine, python->at.generator_name),
		      &departure.name);
	text_char(&departure.name, ')');
	if (end.exception)
		describe_exception(search, end.exception, end.traceback, &departure);
	else
		text_add(&departure.description, "ended with CancelledError");
	report(search, &departure);
}

static void consider(struct search *search, uint64_t object, uint64_t name)
{
	struct python *python = search->python;
	bool is_new;
	map_number(&search->seen, object, 0, &is_new);
	if (!is_new)
		return;
	if (object_is_a(python, object, "_asyncio.Task")) {
		report_task(search, object);
	} else if (object_is_a(python, object, "Popen")) {
		report_process(search, object, name);
	} else if (object_is_a(python, object, "Future") &&
		   object_get(python, object, "_exception")) {
		struct departure departure = { .kind = "task" };
		object_string(python, name, &departure.name);
		describe_exception(search, object_get(python, object, "_exception"), 0, &departure);
		report(search, &departure);
	}
}

static void consider_with_items(struct search *search, uint64_t value, uint64_t name)
{
	scoped_vec struct objects items = { 0 };
	if (search->seen.len >= MAX_OBJECTS)
		return;
	consider(search, value, name);
	object_list(search->python, value, MAX_ITEMS, &items);
	vec_each(item, &items)
		consider(search, *item, name);
}

// Nothing lists what has failed, but the code that should have noticed has it in a variable.
static void search_calls(const struct python_calls *calls, struct search *search)
{
	struct python *python = search->python;
	vec_each(call, calls) {
		scoped_vec struct variables variables = { 0 };
		if (call->is_standard || search->seen.len >= MAX_OBJECTS)
			continue;
		call_list_variables(python, call, &variables);
		struct items more = same_string(call->function, "<module>")
					    ? dict_items(python, call_globals(python, call))
					    : attribute_items(python, call_self(python, call));
		while (variables.len < MAX_OBJECTS && items_next(python, &more))
			if (!key_is(python, more.key, "__builtins__"))
				vec_push(&variables, { more.key, more.value });
		vec_each(variable, &variables)
			consider_with_items(search, variable->value, variable->name);
	}
}

static void search_threads(struct search *search)
{
	struct python *python = search->python;
	for (size_t i = 0; i < MIN(python->states.len, MAX_STACKS); i++) {
		scoped_vec struct python_calls calls = { 0 };
		calls_read(python, (int)python->states.at[i].tid, &calls);
		search_calls(&calls, search);
	}
}

void python_list_departures(struct process_view *process, const struct departure_visitor *visitor)
{
	struct search search = { process, interpreter_of(process), .visitor = visitor };
	struct python *python = search.python;
	if (!python)
		return;
	peek_afresh(python);
	python_expect_modules(python);
	report_threads(&search);
	report_main(&search);
	scoped_vec struct objects objects = { 0 };
	object_list(python, python_module_variable(python, MODULE_MULTIPROCESSING, "_dangling"),
		    MAX_OBJECTS, &objects);
	// A forked child has its parent's too.
	vec_each(child, &objects)
		if (python->states.len && object_get_number(python, *child, "_parent_pid") ==
						  (int64_t)python->states.at[0].tid)
			report_process(&search, object_get(python, *child, "_popen"),
				       object_get(python, *child, "_name"));
	objects.len = 0;
	python_list_tasks(python, MAX_OBJECTS / 2, &objects);
	for (size_t i = 0; i < objects.len; i++) {
		scoped_vec struct python_calls calls = { 0 };
		consider(&search, objects.at[i], 0);
		if (i < MAX_STACKS)
			python_read_task(python, objects.at[i], &calls);
		search_calls(&calls, &search);
	}
	search_threads(&search);
	map_fini(&search.seen);
}
