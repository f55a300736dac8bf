#include "symbolize/runtimes/python/naming.h"

enum {
	MAX_CALLS = 4,
	MAX_SEARCHED_ITEMS = 256
};

static bool name_among(struct python *python, struct items items, uint64_t object,
		       struct text *name)
{
	items.count = MIN(items.count, 16 * (uint64_t)MAX_SEARCHED_ITEMS);
	while (items_next(python, &items))
		if (items.value == object)
			return object_string(python, items.key, name);
	return false;
}

// Adds ".lock", or "[3]".
static bool name_part(struct python *python, uint64_t whole, uint64_t object, struct text *name)
{
	size_t start = name->len;
	text_char(name, '.');
	if (name_among(python, attribute_items(python, whole), object, name) ||
	    name_among(python, dict_items(python, object_class_dict(python, whole)), object, name))
		return true;
	text_truncate(name, start);
	scoped_vec struct objects items = { 0 };
	if (object_is(python, whole, "list") || object_is(python, whole, "tuple"))
		object_list(python, whole, MAX_SEARCHED_ITEMS, &items);
	vec_each(item, &items)
		if (*item == object && name->len == start)
			text_printf(name, "[%td]", item - items.at);
	// A key is the program's data, and not a name.
	if (object_is_a(python, whole, "dict")) {
		object_list(python, whole, MAX_SEARCHED_ITEMS, &items);
		text_add(name, objects_contain(&items, object) ? "[...]" : "");
	}
	return name->len > start;
}

// A global comes first, since it is the same for every thread.
bool name_in_call(struct python *python, const struct python_call *call, uint64_t object,
		  struct text *name)
{
	if (name_among(python, dict_items(python, call_globals(python, call)), object, name))
		return true;
	scoped_vec struct variables variables = { 0 };
	call_list_variables(python, call, &variables);
	vec_each(variable, &variables)
		if (variable->value == object)
			return object_string(python, variable->name, name);
	uint64_t self = call_self(python, call);
	size_t start = name->len;
	text_printf(name, "%s.", object_type_name(python, self).text);
	if (name_among(python, attribute_items(python, self), object, name))
		return true;
	text_truncate(name, start);
	return false;
}

static bool name_through(struct python *python, struct variable whole, uint64_t object,
			 struct text *name)
{
	size_t start = name->len;
	if (key_is(python, whole.name, "self"))
		text_add(name, object_type_name(python, whole.value).text);
	else
		object_string(python, whole.name, name);
	if (name_part(python, whole.value, object, name))
		return true;
	text_truncate(name, start);
	return false;
}

static bool name_deeper(struct python *python, const struct python_call *call, uint64_t object,
			struct text *name)
{
	scoped_vec struct variables wholes = { 0 };
	call_list_variables(python, call, &wholes);
	for (struct items items = dict_items(python, call_globals(python, call));
	     wholes.len < MAX_SEARCHED_ITEMS && items_next(python, &items);)
		if (!object_is(python, items.value, "module") &&
		    !object_is(python, items.value, "function") &&
		    !key_is(python, items.key, "__builtins__"))
			vec_push(&wholes, { items.key, items.value });
	vec_each(whole, &wholes)
		if (name_through(python, *whole, object, name))
			return true;
	return false;
}

bool name_in_calls(struct python *python, const struct python_calls *calls, uint64_t object,
		   struct text *name)
{
	object = object_get(python, object, "");
	for (int is_deep = 0; object && is_deep < 2; is_deep++) {
		size_t left = MAX_CALLS;
		vec_each(call, calls) {
			if (call->is_standard || !left)
				continue;
			left--;
			if ((is_deep ? name_deeper : name_in_call)(python, call, object, name))
				return true;
		}
	}
	return false;
}
