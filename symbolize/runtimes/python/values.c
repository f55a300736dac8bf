#include "symbolize/runtimes/python/values.h"

enum {
	MAX_BASES = 16,
	MAX_SET_SLOTS = 1 << 21,
	DEQUE_BLOCK_ITEMS = 64,
};

bool objects_contain(const struct objects *objects, uint64_t object)
{
	vec_each(member, objects)
		if (*member == object)
			return true;
	return false;
}

// The word at that index after the object's header.
static uint64_t field(struct python *python, uint64_t object, int64_t index)
{
	return peek_word(python, object, python->at.object_size + 8 * index);
}

static void list_array(struct python *python, uint64_t array, uint64_t count, struct objects *out)
{
	for (uint64_t i = 0, item; i < count && (item = peek_word(python, array, 8 * (int64_t)i));
	     i++)
		vec_push(out, item);
}

static void list_set(struct python *python, uint64_t set, size_t limit, struct objects *out)
{
	uint64_t table = peek_word(python, set, python->at.set_table);
	int64_t last = (int64_t)MIN(peek_word(python, set, python->at.set_mask), MAX_SET_SLOTS);
	for (int64_t i = 0; table && i <= last && limit; i++) {
		uint64_t item = peek_word(python, table, 16 * i);
		if (!item || peek_word(python, table, 16 * i + 8) == UINT64_MAX) // it was removed
			continue;
		vec_push(out, item);
		limit--;
	}
}

// Its length, its first and last block, and where it starts in the first. A block has a link before
// its items and one after them.
static void list_deque(struct python *python, uint64_t deque, uint64_t count, struct objects *out)
{
	uint64_t block = field(python, deque, 1), index = field(python, deque, 3);
	for (; count && block && index < DEQUE_BLOCK_ITEMS; index = 0) {
		uint64_t here = MIN(count, DEQUE_BLOCK_ITEMS - index);
		list_array(python, block + 8 + 8 * index, here, out);
		count -= here;
		block = peek_word(python, block, 8 + 8 * DEQUE_BLOCK_ITEMS);
	}
}

// Until 3.12 it has a list and a position in that. Later it has a ring: where the next item goes,
// where the first is, the items, how many there is room for and how many there are.
static void list_simple_queue(struct python *python, uint64_t queue, uint64_t count,
			      struct objects *out)
{
	if (python->at.minor < 13) {
		list_array(python,
			   field(python, field(python, queue, 2), 1) + 8 * field(python, queue, 3),
			   count, out);
		return;
	}
	uint64_t first = field(python, queue, 2), items = field(python, queue, 3),
		 room = field(python, queue, 4);
	for (uint64_t i = 0; room && i < count; i++)
		list_array(python, items + 8 * ((first + i) % room), 1, out);
}

uint64_t object_length(struct python *python, uint64_t object)
{
	struct type_name type = object_type_name(python, object);
	if (same_string(type.text, "_queue.SimpleQueue"))
		return python->at.minor >= 13 ? field(python, object, 5)
					      : field(python, field(python, object, 2), 0) -
							field(python, object, 3);
	if (same_string(type.text, "set") || same_string(type.text, "frozenset"))
		return field(python, object, 1);
	if (object_is_a(python, object, "dict"))
		return peek_word(python, object, python->at.dict_used);
	return same_string(type.text, "list") || same_string(type.text, "tuple") ||
			       same_string(type.text, "collections.deque")
		       ? field(python, object, 0)
		       : 0;
}

static void list_weak_set(struct python *python, uint64_t set, size_t limit, struct objects *out)
{
	scoped_vec struct objects references = { 0 };
	list_set(python, object_attribute(python, set, "data"), limit, &references);
	vec_each(reference, &references)
		vec_push(out, peek_content(python, *reference));
}

void object_list(struct python *python, uint64_t object, size_t limit, struct objects *out)
{
	struct type_name type = object_type_name(python, object);
	uint64_t count = MIN(object_length(python, object), limit);
	if (same_string(type.text, "list"))
		list_array(python, field(python, object, 1), count, out);
	else if (same_string(type.text, "tuple"))
		list_array(python, object + (uint64_t)python->at.tuple_items, count, out);
	else if (same_string(type.text, "set") || same_string(type.text, "frozenset"))
		list_set(python, object, count, out);
	else if (same_string(type.text, "collections.deque"))
		list_deque(python, object, count, out);
	else if (same_string(type.text, "_queue.SimpleQueue"))
		list_simple_queue(python, object, count, out);
	else if (same_string(type.text, "WeakSet"))
		list_weak_set(python, object, limit, out);
	else
		for (struct items items = dict_items(python, object);
		     count && items_next(python, &items); count--)
			vec_push(out, items.value);
}

uint64_t object_class_dict(struct python *python, uint64_t object)
{
	uint64_t type = object_is_a(python, object, "type")
				? object
				: peek_word(python, object, python->at.object_type);
	return peek_word(python, type, python->at.type_dict);
}

// A slot's descriptor has its class, two names, and a definition whose third word is the offset.
static uint64_t class_attribute(struct python *python, uint64_t object, const char *name)
{
	uint64_t type = peek_word(python, object, python->at.object_type), found = 0;
	for (int i = 0; type && !found && i < MAX_BASES;
	     i++, type = peek_word(python, type, python->at.type_base))
		found = items_find(
			python, dict_items(python, peek_word(python, type, python->at.type_dict)),
			name);
	if (!object_is(python, found, "member_descriptor"))
		return found;
	return peek_word(python, object, (int64_t)peek_word(python, field(python, found, 3), 16));
}

uint64_t object_get(struct python *python, uint64_t object, const char *path)
{
	while (object && *path) {
		char name[64];
		size_t length = strcspn(path, ".");
		format_array(name, "%.*s", (int)length, path);
		object = object_attribute(python, object, name)
				 ?: class_attribute(python, object, name);
		path += length + (path[length] == '.');
	}
	return object_is(python, object, "NoneType") ? 0 : object;
}

int64_t object_signed(struct python *python, uint64_t object)
{
	uint64_t size = peek_content(python, object);
	bool is_negative = python->at.minor < 12 ? (int64_t)size == -1
						 : size == (1 << 3 | 2) || size == (1 << 3 | 4 | 2);
	if (is_negative && object_is_a(python, object, "int"))
		return -(int64_t)peek_number(python, object, python->at.object_size + 8, 4);
	return (int64_t)object_integer(python, object);
}

bool object_is_a(struct python *python, uint64_t object, const char *wanted)
{
	uint64_t type = object % 8 ? 0 : peek_word(python, object, python->at.object_type);
	size_t size = strlen(wanted) + 1;
	char name[64];
	for (int i = 0; type && i < MAX_BASES && size <= sizeof(name); i++) {
		if (peek(python, peek_word(python, type, python->at.type_name), name, size) &&
		    memcmp(name, wanted, size) == 0)
			return true;
		type = peek_word(python, type, python->at.type_base);
	}
	return false;
}

uint64_t object_unbind(struct python *python, uint64_t object)
{
	if (object_is(python, object, "callable_iterator"))
		object = peek_content(python, object);
	struct type_name type = object_type_name(python, object);
	if (starts_with(type.text, "builtin_"))
		return peek_word(python, object, python->at.method_self);
	return same_string(type.text, "method") ? field(python, object, 1) : object;
}

bool callable_name(struct python *python, uint64_t callable, struct text *out)
{
	for (int depth = 0; depth < 3 && (object_is(python, callable, "method") ||
					  object_is(python, callable, "functools.partial"));
	     depth++)
		callable = peek_content(python, callable);
	return object_is(python, callable, "function") &&
	       object_string(python, peek_word(python, callable, python->at.function_name), out);
}
