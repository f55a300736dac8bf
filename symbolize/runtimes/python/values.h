// Python's containers, functions and classes, on top of objects.h. What cannot be read is empty.
#pragma once

#include "symbolize/runtimes/python/objects.h"

struct objects {
	uint64_t *at;
	size_t len, cap;
};

bool objects_contain(const struct objects *objects, uint64_t object);

// Appends at most `limit` items of a list, tuple, set, deque, WeakSet or SimpleQueue, or of a
// dict's values.
void object_list(struct python *python, uint64_t object, size_t limit, struct objects *out);
// Of one of those, but for a WeakSet.
uint64_t object_length(struct python *python, uint64_t object);

// An attribute that is in a dict, in a slot or in the class, by a path such as "_popen.pid". None
// counts as not found.
uint64_t object_get(struct python *python, uint64_t object, const char *path);
int64_t object_signed(struct python *python, uint64_t object);

static inline int64_t object_get_number(struct python *python, uint64_t object, const char *path)
{
	return object_signed(python, object_get(python, object, path));
}

// Whether its class or the first base of that, and so on, has this name.
bool object_is_a(struct python *python, uint64_t object, const char *type);
// The object's class, or the dict of a class.
uint64_t object_class_dict(struct python *python, uint64_t object);

// What a bound method is bound to, also one in `iter(jobs.get, None)`; or else the object itself.
uint64_t object_unbind(struct python *python, uint64_t object);

// Appends the name of a function, a method or a partial of one. False, with nothing added, if it is
// none of those.
bool callable_name(struct python *python, uint64_t callable, struct text *out);
