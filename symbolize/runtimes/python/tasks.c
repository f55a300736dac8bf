#include "symbolize/runtimes/python/tasks.h"

#include <inttypes.h>

enum {
	MAX_AWAITS = 1024,
	MAX_TASK_WORDS = 32
};

struct task_fields {
	uint64_t waiter, coroutine, name;
	int64_t coroutine_offset; // 0 in a task that is written in Python
};

static bool is_coroutine(struct python *python, uint64_t object)
{
	struct type_name type = object_type_name(python, object);
	return same_string(type.text, "coroutine") || same_string(type.text, "generator");
}

// The coroutine or generator that an awaitable runs, or 0. Each wrapper has it in its first field.
static uint64_t unwrap(struct python *python, uint64_t object)
{
	for (int depth = 0; depth < 3; depth++) {
		struct type_name type = object_type_name(python, object);
		if (is_coroutine(python, object) || same_string(type.text, "async_generator"))
			return object;
		if (!starts_with(type.text, "async_generator_a") &&
		    !same_string(type.text, "anext_awaitable") &&
		    !same_string(type.text, "coroutine_wrapper"))
			break;
		object = peek_content(python, object);
	}
	return 0;
}

// No header has the layout of _asyncio.Task, but these three are side by side in every version.
static struct task_fields fields_of(struct python *python, uint64_t task)
{
	uint64_t size = peek_word(python, peek_word(python, task, python->at.object_type),
				  python->at.type_size);
	for (int64_t offset = python->at.object_size;
	     (uint64_t)offset < MIN(size, 8 * (uint64_t)MAX_TASK_WORDS); offset += 8)
		if (is_coroutine(python, peek_word(python, task, offset)))
			return (struct task_fields){ peek_word(python, task, offset - 8),
						     peek_word(python, task, offset),
						     peek_word(python, task, offset + 8), offset };
	return (struct task_fields){ object_attribute(python, task, "_fut_waiter"),
				     object_attribute(python, task, "_coro"),
				     object_attribute(python, task, "_name"), 0 };
}

// From 3.12 a task that was given no name has only its number.
void python_name_task(struct python *python, uint64_t task, struct text *name)
{
	uint64_t given = fields_of(python, task).name;
	if (!object_string(python, given, name))
		text_printf(name, "Task-%" PRIu64, object_integer(python, given));
}

uint64_t python_task_waiter(struct python *python, uint64_t task)
{
	return object_get(python, fields_of(python, task).waiter, "");
}

// A future's first field is its loop.
uint64_t python_task_runner(struct python *python, uint64_t task)
{
	return object_integer(python,
			      object_attribute(python, peek_content(python, task), "_thread_id"));
}

// The count of cancel() calls follows the context and two flags, and from 3.13 precedes the waiter.
bool python_task_was_cancelled(struct python *python, uint64_t task)
{
	int64_t offset = fields_of(python, task).coroutine_offset;
	return offset && python->at.minor >= 11 &&
	       peek_number(python, task, offset + (python->at.minor >= 13 ? -16 : 32), 4);
}

// What a coroutine awaits is on top of its stack of values, and from 3.15 just below that.
static uint64_t awaited_by(struct python *python, uint64_t frame)
{
	const struct python_layout *at = &python->at;
	uint64_t top = peek_word(python, frame, at->frame_top), depth = (uint32_t)top;
	if (at->minor >= 10 && at->minor < 14)
		top = 8 * depth + (at->minor == 10 ? peek_word(python, frame, at->frame_values)
						   : frame + (uint64_t)at->frame_locals);
	return peek_reference(python, top, at->minor >= 15 ? -16 : -8);
}

void python_read_task(struct python *python, uint64_t task, struct python_calls *calls)
{
	scoped_vec VEC(struct python_link) outermost_first = { 0 };
	struct python_link link;
	for (uint64_t next = fields_of(python, task).coroutine;
	     outermost_first.len < MAX_AWAITS && (next = unwrap(python, next)) &&
	     python_read_link(python, suspended_frame(python, next), &link);
	     next = awaited_by(python, link.frame))
		vec_push(&outermost_first, link);
	while (outermost_first.len)
		vec_push(calls, call_read(python, &outermost_first.at[--outermost_first.len]));
}

// A future starts with its loop, three words for its callbacks, and its exception. Then comes its
// result, which later releases put after the exception's traceback.
bool python_task_has_ended(struct python *python, uint64_t task, struct task_end *end)
{
	const struct python_layout *at = &python->at;
	uint64_t coroutine = fields_of(python, task).coroutine;
	uint64_t state = peek_number(python, coroutine, at->generator_state, 1);
	bool has_ended = at->minor < 11	   ? !peek_word(python, coroutine, at->generator_frame)
			 : at->minor >= 15 ? state == 5
					   : state && !(state & 0x80);
	if (!is_coroutine(python, coroutine) || !has_ended)
		return false;
	*end = (struct task_end){ coroutine, peek_word(python, task, at->object_size + 32),
				  .traceback = peek_word(python, task, at->object_size + 40) };
	end->was_cancelled = !end->exception && !end->traceback &&
			     !peek_word(python, task, at->object_size + 48);
	return true;
}

// From 3.14 tasks are on lists, one for each thread and one for the threads that have exited.
// _asyncio has a table of its own that says where.
static void list_linked(struct python *python, const struct image *image, size_t limit,
			struct objects *tasks)
{
	enum {
		TASK_NODE = 6,
		INTERPRETER_TASKS = 8,
		THREAD_TASKS = 12
	};
	struct cursor bytes =
		image ? image_section_bytes(image, image_section(image, ".AsyncioDebug"))
		      : cursor_over(NULL, 0);
	uint64_t table[THREAD_TASKS + 1];
	if (bytes.size < sizeof(table))
		return;
	memcpy(table, bytes.bytes, sizeof(table));
	for (size_t i = 0; i <= python->states.len; i++) {
		uint64_t head = i ? python->states.at[i - 1].address + table[THREAD_TASKS]
				  : python->main_interpreter + table[INTERPRETER_TASKS];
		for (uint64_t node = peek_word(python, head, 0);
		     node && node != head && tasks->len < limit; node = peek_word(python, node, 0))
			vec_push(tasks, node - table[TASK_NODE]);
	}
}

void python_list_tasks(struct python *python, size_t limit, struct objects *tasks)
{
	const char *name = python->at.minor < 12 ? "_all_tasks" : "_scheduled_tasks";
	object_list(python, python_module_variable(python, MODULE_ASYNCIO, name), limit, tasks);
	if (python->at.minor < 14 || !python_module_globals(python, MODULE_ASYNCIO))
		return;
	space_refresh(python->space);
	const struct module *module = python->module;
	vec_each(mapping, &python->space->mappings)
		if (mapping->executable && starts_with(path_base(mapping->path), "_asyncio."))
			module = space_known_code(python->space, mapping->start)->module;
	list_linked(python, module_image(module), limit, tasks);
}
