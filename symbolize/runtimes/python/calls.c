#include "symbolize/runtimes/python/calls.h"

#include "symbolize/runtimes/python/origin.h"

enum {
	MAX_CALLS = 256,
	MAX_KNOWN_CODES = 4096,
	MAX_SLOTS = 256,
	MAX_HANDLER_BYTES = 16384,
	MAX_BLOCKS = 20,
	MAX_MANAGER_DEPTH = 4,
};

uint64_t call_globals(struct python *python, const struct python_call *call)
{
	return peek_word(python, call->link.frame, python->at.frame_globals);
}

static const char *read_string(struct python *python, uint64_t object)
{
	text_truncate(&python->scratch, 0);
	object_string(python, object, &python->scratch);
	return text_string(&python->scratch);
}

// A module goes by its name. Its file's would not tell, since a user's package may have a queue.py
// too.
static struct call_names read_names(struct python *python, const struct python_call *call)
{
	struct call_names names;
	uint64_t code = call->link.code,
		 module = items_find(python, dict_items(python, call_globals(python, call)),
				     "__name__");
	format_array(names.module, "%s", read_string(python, module));
	const char *name = read_string(python, peek_word(python, code, python->at.code_name));
	format_array(names.function, "%s", strrchr(name, '.') ? strrchr(name, '.') + 1 : name);
	names.is_standard =
		python_file_origin(read_string(
			python, peek_word(python, code, python->at.code_file))) == ORIGIN_LANGUAGE;
	return names;
}

struct python_call call_read(struct python *python, const struct python_link *link)
{
	struct python_call call = { .link = *link };
	if (python->call_names.len >= MAX_KNOWN_CODES) {
		map_fini(&python->call_numbers);
		vec_fini(&python->call_names);
	}
	bool is_new;
	uint64_t number =
		map_number(&python->call_numbers, link->code, link->code_identity, &is_new);
	if (is_new)
		vec_push(&python->call_names, read_names(python, &call));
	const struct call_names *names = vec_item(&python->call_names, number - 1);
	memcpy(call.module, names->module, sizeof(call.module));
	memcpy(call.function, names->function, sizeof(call.function));
	call.is_standard = names->is_standard;
	return call;
}

void calls_read(struct python *python, int tid, struct python_calls *calls)
{
	struct python_chain chain = { 0 };
	python_copy_chain(python, tid, true, &chain);
	for (size_t i = 0; i < MIN(chain.links.len, MAX_CALLS); i++)
		vec_push(calls, call_read(python, &chain.links.at[i]));
	vec_fini(&chain.links);
}

const struct python_call *calls_find(const struct python_calls *calls, const char *module,
				     const char *function)
{
	vec_each(call, calls)
		if (call_is(call, module, function))
			return call;
	return NULL;
}

// From 3.14 a slot may hold a small integer of the interpreter's own, which has both tags.
static uint64_t slot_of(struct python *python, const struct python_call *call, size_t index)
{
	uint64_t word =
		peek_word(python, call->link.frame, python->at.frame_locals + 8 * (int64_t)index);
	return (word & 3) == 3 ? 0 : word & ~(uint64_t)3;
}

static uint64_t value_in(struct python *python, const struct python_call *call, size_t index)
{
	uint64_t value = slot_of(python, call, index);
	return object_is(python, value, "cell") ? peek_content(python, value) : value;
}

// Before 3.11, cells and free variables have names of their own, and follow the others.
static void list_names(struct python *python, const struct python_call *call, struct objects *names)
{
	const int32_t fields[] = { python->at.code_local_names, python->at.code_cell_names,
				   python->at.code_free_names };
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (fields[i])
			object_list(python, peek_word(python, call->link.code, fields[i]),
				    MAX_SLOTS - names->len, names);
}

void call_list_variables(struct python *python, const struct python_call *call,
			 struct variables *out)
{
	scoped_vec struct objects names = { 0 };
	list_names(python, call, &names);
	for (size_t i = 0; i < names.len; i++)
		if (value_in(python, call, i))
			vec_push(out, { names.at[i], value_in(python, call, i) });
}

uint64_t call_get(struct python *python, const struct python_call *call, const char *path)
{
	scoped_vec struct objects names = { 0 };
	char name[64];
	size_t length = strcspn(path, ".");
	format_array(name, "%.*s", (int)length, path);
	if (call)
		list_names(python, call, &names);
	for (size_t i = 0; i < names.len; i++)
		if (key_is(python, names.at[i], name) && value_in(python, call, i))
			return object_get(python, value_in(python, call, i),
					  path + length + (path[length] == '.'));
	return 0;
}

uint64_t call_self(struct python *python, const struct python_call *call)
{
	if (!peek_content(python, peek_word(python, call->link.code, python->at.code_local_names)))
		return 0;
	return value_in(python, call, 0) ?: call_get(python, call, "self");
}

static void list_operands(struct python *python, const struct python_call *call, uint64_t depth,
			  struct objects *out)
{
	const struct python_layout *at = &python->at;
	const struct python_link *link = &call->link;
	uint64_t locals =
		at->minor < 11
			? (peek_word(python, link->frame, at->frame_values) - link->frame -
			   (uint64_t)at->frame_locals) /
				  8
			: peek_content(python, peek_word(python, link->code, at->code_local_names));
	depth = MIN(depth, MIN(peek_number(python, link->code, at->code_stack_size, 4), MAX_SLOTS));
	for (size_t i = 0; locals < MIB && i < depth; i++)
		if (slot_of(python, call, locals + i))
			vec_push(out, object_unbind(python, slot_of(python, call, locals + i)));
}

void call_list_operands(struct python *python, const struct python_call *call, struct objects *out)
{
	list_operands(python, call, UINT64_MAX, out);
}

// Six bits to a byte, the highest first. Bit 6 says that more follow.
static uint64_t next_number(struct cursor *table)
{
	uint64_t number = 0, byte;
	do {
		byte = cursor_unsigned(table, 1);
		number = number << 6 | (byte & 63);
	} while (byte & 64);
	return number;
}

// How much of the stack of values an exception would leave, which is the part that is known to be
// live. Until 3.10 the frame has a stack of blocks, each three ints with that depth last. Later the
// code has a table of ranges: start and length in instructions, the handler, and twice the depth.
static uint64_t protected_depth(struct python *python, const struct python_link *link)
{
	const struct python_layout *at = &python->at;
	if (at->minor < 11) {
		int64_t count = (int64_t)peek_number(python, link->frame, at->frame_block_count, 4);
		return count && count <= MAX_BLOCKS
			       ? peek_number(python, link->frame, at->frame_blocks + 12 * count - 4,
					     4)
			       : 0;
	}
	uint64_t bytes = peek_word(python, link->code, at->code_handlers);
	uint64_t instruction = (uint64_t)python_offset_of(python, link) / 2;
	uint8_t copy[MAX_HANDLER_BYTES];
	struct cursor table = cursor_over(copy, MIN(peek_content(python, bytes), sizeof(copy)));
	if (!table.size || !peek(python, bytes + (uint64_t)at->bytes_data, copy, table.size))
		return 0;
	while (cursor_left(&table)) {
		uint64_t start = next_number(&table), length = next_number(&table);
		next_number(&table);
		uint64_t depth = next_number(&table) / 2;
		if (instruction - start < length && !table.failed)
			return depth;
	}
	return 0;
}

uint64_t suspended_frame(struct python *python, uint64_t generator)
{
	const struct python_layout *at = &python->at;
	if (at->minor >= 11) {
		// The states of a suspended one are negative, and from 3.15 they are 1 to 3.
		uint64_t state = peek_number(python, generator, at->generator_state, 1);
		return (at->minor >= 15 ? state - 1 < 3 : state & 0x80)
			       ? generator + (uint64_t)at->generator_frame
			       : 0;
	}
	uint64_t frame = peek_word(python, generator, at->generator_frame);
	return (at->minor == 10 ? peek_number(python, frame, at->generator_state, 1) & 0x80
				: peek_word(python, frame, at->frame_top))
		       ? frame
		       : 0;
}

// A manager that contextlib has made of a generator is inside that generator's blocks too.
void call_list_entered(struct python *python, const struct python_call *call, struct objects *out)
{
	size_t next = out->len;
	list_operands(python, call, protected_depth(python, &call->link), out);
	for (int followed = 0; next < out->len && followed < MAX_MANAGER_DEPTH; next++) {
		struct python_call inner = { 0 };
		if (!ends_with(object_type_name(python, out->at[next]).text,
			       "GeneratorContextManager") ||
		    !python_read_link(
			    python,
			    suspended_frame(python, object_get(python, out->at[next], "gen")),
			    &inner.link))
			continue;
		list_operands(python, &inner, protected_depth(python, &inner.link), out);
		followed++;
	}
}
