#include "symbolize/runtimes/python/locks.h"

#include <inttypes.h>

#include "symbolize/runtimes/python/naming.h"

enum {
	MAX_DEPTH = 12
};

// clang-format off
static const struct wait_kind
	lock = { "python-lock", CLASS_LOCK, "wants", .noun = "the threading.Lock" },
	rlock = { "python-rlock", CLASS_LOCK, "wants", .noun = "the threading.RLock" },
	task_lock = { "python-lock", CLASS_LOCK, "wants", .noun = "the asyncio.Lock" },
	import_lock = { "import-lock", CLASS_LOCK, "wants", .noun = "the import lock of" },
	shutdown = { "python-exit", CLASS_EXIT, "exits, and waits for", .noun = "the threads that are no daemons" },
	queue_get = { "queue", CLASS_WAKE, "waits on", "the queue", WAKER_THREAD, .brings_work = true },
	queue = { "queue", CLASS_WAKE, "waits on", "the queue", .waker = WAKER_THREAD },
	event = { "event", CLASS_WAKE, "waits for", .noun = "the event" },
	future = { "future", CLASS_WAKE, "waits for", "the future", WAKER_THREAD, .is_never_idle = true },
	futures = { "future", CLASS_WAKE, "waits for", "the futures", WAKER_THREAD, .is_never_idle = true },
	result = { "future", CLASS_WAKE, "waits for", "the result", WAKER_THREAD, .is_never_idle = true };

static const struct cause
	full = { "queue-full", "waits for room in ", ", from which nobody is left to take",
		"keep the consumer going for as long as the producer runs, and pass its failure on" },
	unfinished = { "unfinished-items", "waits for the last task_done() on ", ", which nobody is left to call",
		"see whether a consumer is stuck on its item; else call task_done() in a finally for every item, also for a sentinel, and keep the consumers alive until then" },
	missing = { "missing-party", "waits at ", ", to which nobody else can come",
		"have every party reach it on every path, or abort() it when one fails" };
// clang-format on

// The outermost of these on top of the stack gives a wait its meaning. `type` is that of `self`,
// since before 3.11 a function does not know its class.
static const struct library_call {
	const char *module, *function, *type;
	enum python_wait_kind kind;
	const char *call;
} library_calls[] = {
	{ "threading", "join", NULL, PYTHON_JOIN, "Thread.join" },
	{ "threading", "_shutdown", NULL, PYTHON_SHUTDOWN, NULL },
	{ "threading", "wait", "Event", PYTHON_EVENT, "Event.wait" },
	{ "threading", "wait", "Barrier", PYTHON_BARRIER, "Barrier.wait" },
	{ "threading", "wait", NULL, PYTHON_CONDITION, "Condition.wait" },
	{ "threading", "wait_for", NULL, PYTHON_CONDITION, "Condition.wait_for" },
	{ "threading", "acquire", NULL, PYTHON_SEMAPHORE, "Semaphore.acquire" },
	{ "queue", "get", NULL, PYTHON_QUEUE_GET, "Queue.get" },
	{ "queue", "put", NULL, PYTHON_QUEUE_PUT, "Queue.put" },
	{ "queue", "join", NULL, PYTHON_QUEUE_JOIN, "Queue.join" },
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
	{ "multiprocessing.synchronize", "wait", "Event", PYTHON_OTHER,
	  "multiprocessing.Event.wait" },
	{ "multiprocessing.synchronize", "wait", NULL, PYTHON_OTHER,
	  "multiprocessing.Condition.wait" },
	{ "multiprocessing.queues", "join", NULL, PYTHON_OTHER,
	  "multiprocessing.JoinableQueue.join" },
	{ "multiprocessing.pool", "get", NULL, PYTHON_POOL_RESULT, "multiprocessing.Pool result" },
	{ "multiprocessing.pool", "wait", NULL, PYTHON_POOL_RESULT, "multiprocessing.Pool result" },
	{ "multiprocessing.pool", "next", NULL, PYTHON_POOL_RESULT, "multiprocessing.Pool.imap" },
	{ "concurrent.futures._base", "exception", NULL, PYTHON_FUTURE, "Future.exception" },
	{ "concurrent.futures._base", "wait", NULL, PYTHON_FUTURES, "concurrent.futures.wait" },
	{ "concurrent.futures._base", "as_completed", NULL, PYTHON_FUTURES, "as_completed" },
	{ "asyncio.queues", "get", NULL, PYTHON_QUEUE_GET, "asyncio.Queue.get" },
	{ "asyncio.queues", "put", NULL, PYTHON_QUEUE_PUT, "asyncio.Queue.put" },
	{ "asyncio.queues", "join", NULL, PYTHON_QUEUE_JOIN, "asyncio.Queue.join" },
	{ "asyncio.locks", "acquire", "Lock", PYTHON_TASK_LOCK, NULL },
	{ "asyncio.locks", "acquire", NULL, PYTHON_SEMAPHORE, "asyncio.Semaphore" },
	{ "asyncio.locks", "wait", "Event", PYTHON_EVENT, "asyncio.Event.wait" },
	{ "asyncio.locks", "wait", "Barrier", PYTHON_BARRIER, "asyncio.Barrier.wait" },
	{ "asyncio.locks", "wait", NULL, PYTHON_CONDITION, "asyncio.Condition.wait" },
	{ "asyncio.locks", "wait_for", NULL, PYTHON_CONDITION, "asyncio.Condition.wait_for" },
};

const struct wait_kind *python_wait_kind(enum python_wait_kind kind)
{
	static const struct wait_kind *const kinds[] = {
		[PYTHON_LOCK] = &lock,
		[PYTHON_RLOCK] = &rlock,
		[PYTHON_IMPORT] = &import_lock,
		[PYTHON_JOIN] = &wait_join,
		[PYTHON_SHUTDOWN] = &shutdown,
		[PYTHON_QUEUE_GET] = &queue_get,
		[PYTHON_QUEUE_PUT] = &queue,
		[PYTHON_QUEUE_JOIN] = &queue,
		[PYTHON_EVENT] = &event,
		[PYTHON_CONDITION] = &wait_condition,
		[PYTHON_SEMAPHORE] = &wait_semaphore,
		[PYTHON_BARRIER] = &wait_barrier,
		[PYTHON_FUTURE] = &future,
		[PYTHON_FUTURES] = &futures,
		[PYTHON_POOL_RESULT] = &result,
		[PYTHON_TASK_LOCK] = &task_lock,
	};
	return kinds[kind];
}

const struct cause *python_wait_cause(enum python_wait_kind kind)
{
	return kind == PYTHON_QUEUE_PUT	   ? &full
	       : kind == PYTHON_QUEUE_JOIN ? &unfinished
	       : kind == PYTHON_BARRIER	   ? &missing
					   : NULL;
}

bool python_module_waits(const char *module)
{
	for (size_t i = 0; i < ARRAY_SIZE(library_calls); i++)
		if (same_string(module, library_calls[i].module))
			return true;
	return same_string(module, "selectors") || starts_with(module, "multiprocessing.popen_");
}

static const struct library_call *match(struct python *python, const struct python_call *call)
{
	for (const struct library_call *known = library_calls;
	     known < library_calls + ARRAY_SIZE(library_calls); known++)
		if (call_is(call, known->module, known->function) &&
		    (!known->type || object_is_a(python, call_self(python, call), known->type)))
			return known;
	return NULL;
}

struct python_wait python_wait_in(struct python *python, const struct python_calls *calls,
				  bool in_memory, size_t *caller)
{
	struct python_wait wait = { 0 };
	for (size_t i = 0; i < calls->len && python_module_waits(calls->at[i].module); i++) {
		const struct library_call *known = match(python, &calls->at[i]);
		if (!known || (known->kind && !in_memory))
			continue;
		wait = (struct python_wait){ known->kind, known->call,
					     known->kind == PYTHON_SHUTDOWN
						     ? 0
						     : call_self(python, &calls->at[i]) };
		*caller = i + 1;
	}
	return wait;
}

// Until 3.12 a lock points at its semaphore. Later it may be a byte in the object, and each waiter
// then has a semaphore of its own, with that byte's address before it.
static enum python_wait_kind kind_of_object(struct python *python, uint64_t object,
					    uint64_t semaphore)
{
	struct type_name type = object_type_name(python, object);
	if (same_string(type.text, "_queue.SimpleQueue"))
		return PYTHON_QUEUE_GET;
	if (peek_content(python, object) != semaphore &&
	    peek_word(python, semaphore, -8) != object + (uint64_t)python->at.object_size)
		return PYTHON_OTHER;
	return same_string(type.text, "_thread.lock")	 ? PYTHON_LOCK
	       : same_string(type.text, "_thread.RLock") ? PYTHON_RLOCK
							 : PYTHON_OTHER;
}

// The object of a call is on the frame's stack of values, alone or in a bound method.
static struct python_wait find_lock(struct python *python, const struct python_call *call,
				    uint64_t semaphore)
{
	scoped_vec struct objects operands = { 0 };
	call_list_operands(python, call, &operands);
	struct python_wait wait = { 0 };
	vec_each(object, &operands) {
		enum python_wait_kind kind = kind_of_object(python, *object, semaphore);
		// Only a lock is known for sure to be the one.
		if (kind && (!wait.kind || kind != PYTHON_QUEUE_GET))
			wait = (struct python_wait){
				kind, kind == PYTHON_QUEUE_GET ? "SimpleQueue.get" : NULL, *object
			};
	}
	return wait;
}

// A condition's waiter that has been woken wants the condition's lock, like anyone else.
static bool retakes_lock(const struct python_calls *calls)
{
	return call_is(calls->at, "threading", "_acquire_restore") ||
	       call_is(calls->at, "threading", "__enter__");
}

struct python_wait python_decode_wait(struct python *python, int tid, uint64_t semaphore,
				      struct text *name)
{
	struct python_link links[MAX_DEPTH];
	struct python_chain chain = { .links = { links, 0, MAX_DEPTH } };
	python_copy_chain(python, tid, false, &chain);
	struct python_call read[MAX_DEPTH];
	struct python_calls calls = { read, 0, MAX_DEPTH };
	while (calls.len < chain.links.len &&
	       (!calls.len || python_module_waits(vec_last(&calls).module))) {
		read[calls.len] = call_read(python, &links[calls.len]);
		calls.len++;
	}
	struct python_wait wait = semaphore && calls.len ? find_lock(python, read, semaphore)
							 : (struct python_wait){ 0 };
	size_t caller = 0;
	// An RLock says more than the call that wants it: it has an owner.
	if (wait.kind != PYTHON_RLOCK && !(wait.kind == PYTHON_LOCK && retakes_lock(&calls))) {
		struct python_wait outer = python_wait_in(python, &calls, semaphore, &caller);
		wait = caller ? outer : wait;
	}
	if (wait.kind == PYTHON_IMPORT)
		object_string(python, object_attribute(python, wait.object, "name"), name);
	else if (wait.kind && wait.object && wait.kind != PYTHON_JOIN && caller < calls.len &&
		 !python_module_waits(read[caller].module))
		name_in_call(python, &read[caller], wait.object, name);
	return wait;
}

void python_describe_state(struct python *python, const struct python_wait *wait, struct text *out)
{
	uint64_t object = wait->object;
	if (!python_wait_cause(wait->kind))
		return;
	// asyncio has the same names as threading, with an underscore.
	int64_t items =
		(int64_t)object_length(python, object_get(python, object, "queue")
						       ?: object_get(python, object, "_queue"));
	if (wait->kind == PYTHON_QUEUE_PUT)
		text_printf(out, ", which is full with %" PRId64 " item%s", items, plural(items));
	if (wait->kind == PYTHON_QUEUE_JOIN) {
		int64_t open = object_get_number(python, object, "unfinished_tasks")
				       ?: object_get_number(python, object, "_unfinished_tasks");
		text_printf(out,
			    ", with %" PRId64 " item%s not done, of which %" PRId64
			    " not yet taken",
			    open, plural(open), items);
	}
	if (wait->kind == PYTHON_BARRIER)
		text_printf(out, " (%" PRId64 " of %" PRId64 " are there)",
			    object_get_number(python, object, "_count"),
			    object_get_number(python, object, "_parties"));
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
