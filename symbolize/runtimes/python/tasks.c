#include "symbolize/runtimes/python/tasks.h"

#include <inttypes.h>

#include "symbolize/runtimes/python/objects.h"

enum {
	MAX_TASKS = 100000,
	MAX_AWAITS = 1024,
	MAX_TASK_WORDS = 32
};

struct listing {
	struct python *python;
	struct python_sites *sites;
	const struct task_visitor *visitor;
	size_t count;
};

struct task_fields {
	uint64_t waiter, coroutine, name;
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
						     peek_word(python, task, offset + 8) };
	return (struct task_fields){ object_attribute(python, task, "_fut_waiter"),
				     object_attribute(python, task, "_coro"),
				     object_attribute(python, task, "_name") };
}

// From 3.12 a task that was given no name has only its number.
static void add_name(struct python *python, uint64_t name, struct text *out)
{
	if (!object_string(python, name, out))
		text_printf(out, "Task-%" PRIu64, object_integer(python, name));
}

// 0 if the coroutine is running or has finished.
static uint64_t suspended_frame(struct python *python, uint64_t coroutine)
{
	const struct python_layout *at = &python->at;
	if (at->minor >= 11)
		return peek_number(python, coroutine, at->generator_state, 1) & 0x80
			       ? coroutine + (uint64_t)at->generator_frame
			       : 0;
	uint64_t frame = peek_word(python, coroutine, at->generator_frame);
	return (at->minor == 10 ? peek_number(python, frame, at->generator_state, 1) & 0x80
				: peek_word(python, frame, at->frame_top))
		       ? frame
		       : 0;
}

// What a coroutine awaits is on top of its stack of values.
static uint64_t awaited_by(struct python *python, uint64_t frame)
{
	const struct python_layout *at = &python->at;
	uint64_t top = peek_word(python, frame, at->frame_top), depth = (uint32_t)top;
	if (at->minor >= 10 && at->minor < 14)
		top = 8 * depth + (at->minor == 10 ? peek_word(python, frame, at->frame_values)
						   : frame + (uint64_t)at->frame_locals);
	return peek_reference(python, top, -8);
}

static void list_task(struct listing *listing, struct task_fields fields)
{
	struct python *python = listing->python;
	struct task task = { 0 };
	const struct source_site *site;
	struct python_link link;
	listing->count++;
	for (uint64_t next = fields.coroutine;
	     task.frames.len < MAX_AWAITS && (next = unwrap(python, next)) &&
	     python_read_link(python, suspended_frame(python, next), &link) &&
	     python_name_link(python, &link, listing->sites, &site) && site;
	     next = awaited_by(python, link.frame)) {
		vec_extend(&task.frames, task.frames.len + 1);
		memmove(task.frames.at + 1, task.frames.at,
			(task.frames.len - 1) * sizeof(struct frame));
		task.frames.at[0] = (struct frame){ .address = (uintptr_t)site };
	}
	add_name(python, fields.name, &task.name);
	struct type_name type = object_type_name(python, fields.waiter);
	if (ends_with(type.text, "Task")) {
		text_add(&task.awaits, "task \"");
		add_name(python, fields_of(python, fields.waiter).name, &task.awaits);
		text_char(&task.awaits, '"');
	} else if (type.text[0] && !same_string(type.text, "NoneType")) {
		text_add(&task.awaits, same_string(type.text, "_GatheringFuture") ? "asyncio.gather"
				       : ends_with(type.text, "Future")		  ? "a future"
										  : type.text);
	}
	if (task.frames.len)
		listing->visitor->visit(&task, listing->visitor->context);
	text_fini(&task.name);
	text_fini(&task.awaits);
	vec_fini(&task.frames);
}

static void list_weak_set(struct listing *listing, uint64_t weak_set)
{
	struct python *python = listing->python;
	uint64_t set = object_attribute(python, weak_set, "data"),
		 table = peek_word(python, set, python->at.set_table);
	uint64_t last = MIN(peek_word(python, set, python->at.set_mask), 16 * (uint64_t)MAX_TASKS);
	for (int64_t i = 0; table && (uint64_t)i <= last && listing->count < MAX_TASKS; i++) {
		uint64_t reference = peek_word(python, table, 16 * i);
		if (reference &&
		    peek_word(python, table, 16 * i + 8) != UINT64_MAX) // else it was removed
			list_task(listing, fields_of(python, peek_content(python, reference)));
	}
}

// In 3.14 tasks are on lists, one for each thread and one for the threads that have exited.
// _asyncio has a table of its own that says where.
static void list_linked(struct listing *listing, const struct image *image)
{
	enum {
		TASK_NODE = 6,
		INTERPRETER_TASKS = 8,
		THREAD_TASKS = 12
	};
	struct python *python = listing->python;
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
		     node && node != head && listing->count < MAX_TASKS;
		     node = peek_word(python, node, 0))
			list_task(listing, fields_of(python, node - table[TASK_NODE]));
	}
}

bool python_each_task(struct python *python, struct python_sites *sites,
		      const struct task_visitor *visitor)
{
	struct listing listing = { python, sites, visitor, 0 };
	python_refresh(python, false);
	python->next_modules_scan_ns = 0;
	struct items globals = dict_items(python, python_module_globals(python, MODULE_ASYNCIO));
	list_weak_set(&listing,
		      items_find(python, globals,
				 python->at.minor < 12 ? "_all_tasks" : "_scheduled_tasks"));
	if (!globals.count || python->at.minor < 14)
		return listing.count < MAX_TASKS;
	space_refresh(python->space);
	const struct module *module = python->module;
	vec_each(mapping, &python->space->mappings)
		if (mapping->executable && starts_with(path_base(mapping->path), "_asyncio."))
			module = space_known_code(python->space, mapping->start)->module;
	list_linked(&listing, module_image(module));
	return listing.count < MAX_TASKS;
}
