#include "symbolize/runtimes/python/locks.h"

#include "symbolize/runtimes/python/objects.h"

enum {
	MAX_DEPTH = 12,
	MAX_SLOTS = 256
};

// The outermost of these on top of the stack gives a wait its meaning. `type` is that of `self`,
// since before 3.11 a function does not know its class.
static const struct library_call {
	const char *module, *function, *type;
	enum python_wait_kind kind;
	const char *call;
} calls[] = {
	{ "threading", "join", NULL, PYTHON_JOIN, "Thread.join" },
	{ "threading", "_shutdown", NULL, PYTHON_SHUTDOWN, NULL },
	{ "threading", "wait", "Event", PYTHON_EVENT, "Event.wait" },
	{ "threading", "wait", "Barrier", PYTHON_BARRIER, "Barrier.wait" },
	{ "threading", "wait", NULL, PYTHON_CONDITION, "Condition.wait" },
	{ "threading", "wait_for", NULL, PYTHON_CONDITION, "Condition.wait_for" },
	{ "threading", "acquire", NULL, PYTHON_SEMAPHORE, "Semaphore.acquire" },
	{ "queue", "get", NULL, PYTHON_QUEUE, "Queue.get" },
	{ "queue", "put", NULL, PYTHON_QUEUE, "Queue.put" },
	{ "queue", "join", NULL, PYTHON_QUEUE, "Queue.join" },
	{ "concurrent.futures._base", "result", NULL, PYTHON_FUTURE, "Future.result" },
	{ "importlib._bootstrap", "acquire", NULL, PYTHON_IMPORT, NULL },
	{ "_frozen_importlib", "acquire", NULL, PYTHON_IMPORT, NULL },
	{ "subprocess", "wait", NULL, PYTHON_OTHER, "subprocess.Popen.wait" },
	{ "subprocess", "communicate", NULL, PYTHON_OTHER, "subprocess.Popen.communicate" },
	{ "subprocess", "run", NULL, PYTHON_OTHER, "subprocess.run" },
	{ "multiprocessing.process", "join", NULL, PYTHON_OTHER, "multiprocessing.Process.join" },
	{ "multiprocessing.connection", "recv", NULL, PYTHON_OTHER,
	  "multiprocessing.Connection.recv" },
	{ "multiprocessing.connection", "send", NULL, PYTHON_OTHER,
	  "multiprocessing.Connection.send" },
	{ "multiprocessing.synchronize", "__enter__", NULL, PYTHON_OTHER, "multiprocessing.Lock" },
	{ "multiprocessing.queues", "get", NULL, PYTHON_OTHER, "multiprocessing.Queue.get" },
	{ "multiprocessing.queues", "put", NULL, PYTHON_OTHER, "multiprocessing.Queue.put" },
	{ "multiprocessing.pool", "get", NULL, PYTHON_FUTURE, "multiprocessing.Pool result" },
};

// A wait in any other module is that module's own, whatever called it. The file's name would not
// tell, since a user's package may have a queue.py too.
static bool is_in_library(struct python *python, const struct python_link *link,
			  struct text *module)
{
	uint64_t globals = peek_word(python, link->frame, python->at.frame_globals);
	text_truncate(module, 0);
	object_string(python, items_find(python, dict_items(python, globals), "__name__"), module);
	const char *name = text_string(module);
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		if (same_string(name, calls[i].module))
			return true;
	return same_string(name, "selectors") || starts_with(name, "multiprocessing.popen_");
}

static uint64_t slot_of(struct python *python, const struct python_link *link, size_t index)
{
	return peek_reference(python, link->frame, python->at.frame_locals + 8 * (int64_t)index);
}

static uint64_t self_of(struct python *python, const struct python_link *link)
{
	uint64_t self = slot_of(python, link, 0);
	return object_is(python, self, "cell") ? peek_content(python, self) : self;
}

static const struct library_call *match(struct python *python, const struct python_link *link,
					const char *module, const struct source_site *site)
{
	const char *dot = strrchr(site->function, '.');
	for (const struct library_call *call = calls; call < calls + ARRAY_SIZE(calls); call++)
		if (same_string(module, call->module) &&
		    same_string(dot ? dot + 1 : site->function, call->function) &&
		    (!call->type || object_is(python, self_of(python, link), call->type)))
			return call;
	return NULL;
}

// Until 3.12 a lock points at its semaphore. Later it may be a byte in the object, and each waiter
// then has a semaphore of its own, with that byte's address before it.
static enum python_wait_kind kind_of_object(struct python *python, uint64_t object,
					    uint64_t semaphore)
{
	struct type_name type = object_type_name(python, object);
	if (same_string(type.text, "_queue.SimpleQueue"))
		return PYTHON_QUEUE;
	if (peek_content(python, object) != semaphore &&
	    peek_word(python, semaphore, -8) != object + (uint64_t)python->at.object_size)
		return PYTHON_OTHER;
	return same_string(type.text, "_thread.lock")	 ? PYTHON_LOCK
	       : same_string(type.text, "_thread.RLock") ? PYTHON_RLOCK
							 : PYTHON_OTHER;
}

// The object of a call is on the frame's stack of values, alone or in a bound method.
static struct python_wait find_lock(struct python *python, const struct python_link *link,
				    uint64_t semaphore)
{
	const struct python_layout *at = &python->at;
	uint64_t locals =
		at->minor < 11
			? (peek_word(python, link->frame, at->frame_values) - link->frame -
			   (uint64_t)at->frame_locals) /
				  8
			: peek_content(python, peek_word(python, link->code, at->code_local_names));
	struct python_wait wait = { 0 };
	for (size_t i = 0;
	     locals < MIB &&
	     i < MIN(peek_number(python, link->code, at->code_stack_size, 4), MAX_SLOTS);
	     i++) {
		uint64_t object = slot_of(python, link, locals + i);
		struct type_name type = object_type_name(python, object);
		if (starts_with(type.text, "builtin_"))
			object = peek_word(python, object, at->method_self);
		enum python_wait_kind kind = kind_of_object(python, object, semaphore);
		// Only a lock is known for sure to be the one.
		if (kind && (!wait.kind || kind != PYTHON_QUEUE))
			wait = (struct python_wait){
				kind, kind == PYTHON_QUEUE ? "SimpleQueue.get" : NULL, object
			};
	}
	return wait;
}

static bool name_among(struct python *python, struct items items, uint64_t object,
		       struct text *name)
{
	while (items_next(python, &items))
		if (items.value == object)
			return object_string(python, items.key, name);
	return false;
}

// A global comes first, since it is the same for every thread.
static bool name_in_frame(struct python *python, const struct python_link *link, uint64_t object,
			  struct text *name)
{
	const struct python_layout *at = &python->at;
	if (name_among(python,
		       dict_items(python, peek_word(python, link->frame, at->frame_globals)),
		       object, name))
		return true;
	uint64_t names = peek_word(python, link->code, at->code_local_names);
	for (size_t i = 0; i < MIN(peek_content(python, names), MAX_SLOTS); i++) {
		uint64_t value = slot_of(python, link, i);
		if (value == object || peek_content(python, value) == object) // or in a cell
			return object_string(
				python, peek_word(python, names, at->tuple_items + 8 * (int64_t)i),
				name);
	}
	uint64_t self = peek_content(python, names) ? self_of(python, link) : 0;
	struct type_name type = object_type_name(python, self);
	text_printf(name, "%s.", type.text);
	if (name_among(python, attribute_items(python, self), object, name))
		return true;
	text_truncate(name, 0);
	return false;
}

struct python_wait python_decode_wait(struct python *python, int tid, uint64_t semaphore,
				      struct python_sites *sites, struct text *name)
{
	struct python_link links[MAX_DEPTH];
	struct python_chain chain = { .links = { links, 0, MAX_DEPTH } };
	python_copy_chain(python, tid, false, &chain);
	struct python_wait wait = semaphore && chain.links.len ? find_lock(python, links, semaphore)
							       : (struct python_wait){ 0 };
	size_t caller = 0;
	const struct source_site *site;
	scoped_text module = { 0 };
	// An RLock says more than the call that wants it: it has an owner.
	for (size_t i = 0; wait.kind != PYTHON_RLOCK && i < chain.links.len &&
			   python_name_link(python, &links[i], sites, &site) && site &&
			   is_in_library(python, &links[i], &module);
	     i++) {
		const struct library_call *call = match(python, &links[i], module.at, site);
		if (!call || (call->kind && !semaphore))
			continue;
		wait = (struct python_wait){ call->kind, call->call,
					     call->kind && call->kind != PYTHON_SHUTDOWN
						     ? self_of(python, &links[i])
						     : 0 };
		caller = i + 1;
	}
	if (wait.kind == PYTHON_IMPORT)
		object_string(python, object_attribute(python, wait.object, "name"), name);
	else if (wait.object && wait.kind != PYTHON_JOIN && caller < chain.links.len)
		name_in_frame(python, &links[caller], wait.object, name);
	return wait;
}

uint64_t python_wait_owner(struct python *python, const struct python_wait *wait)
{
	peek_afresh(python);
	if (wait->kind == PYTHON_RLOCK)
		return peek_word(python, wait->object, python->at.object_size + 8);
	if (wait->kind == PYTHON_IMPORT || wait->kind == PYTHON_JOIN)
		return object_integer(
			python, object_attribute(python, wait->object,
						 wait->kind == PYTHON_JOIN ? "_ident" : "owner"));
	return 0;
}

uint64_t python_live_type(struct python *python, uint64_t object)
{
	peek_afresh(python);
	// A free block keeps its type, but has a link or nothing where the count of references was.
	uint64_t references = peek_word(python, object, 0);
	bool is_live = python->at.free_threaded || (references && references <= UINT32_MAX);
	return is_live ? peek_word(python, object, python->at.object_type) : 0;
}
