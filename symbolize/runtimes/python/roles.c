#include "symbolize/runtimes/python/roles.h"

#include "symbolize/runtimes/frames.h"

// A thread rests if it has nothing but the library's waiting functions inside one of these.
static const struct rest {
	const char *module, *function;
	enum wait_role role;
	// For one that passes results on, and so may yet end any wait: the jobs that are out.
	const char *jobs;
} rests[] = {
	{ "concurrent.futures.thread", "_worker", ROLE_WORKER, NULL },
	{ "concurrent.futures.process", "_process_worker", ROLE_WORKER, NULL },
	{ "concurrent.futures.process", "wait_result_broken_or_wakeup", ROLE_HOUSEKEEPING,
	  "self.pending_work_items" },
	{ "concurrent.futures.process", "_queue_management_worker", ROLE_HOUSEKEEPING,
	  "pending_work_items" },
	{ "multiprocessing.pool", "worker", ROLE_WORKER, NULL },
	{ "multiprocessing.pool", "_handle_tasks", ROLE_WORKER, NULL },
	{ "multiprocessing.pool", "_handle_results", ROLE_HOUSEKEEPING, "cache" },
	{ "multiprocessing.pool", "_wait_for_updates", ROLE_HOUSEKEEPING, NULL },
	{ "multiprocessing.queues", "_feed", ROLE_WORKER, NULL },
	{ "multiprocessing.resource_tracker", "main", ROLE_HOUSEKEEPING, NULL },
	{ "multiprocessing.forkserver", "main", ROLE_WORKER, NULL },
	{ "logging.handlers", "dequeue", ROLE_WORKER, NULL },
	{ "torch.utils.data._utils.worker", "_worker_loop", ROLE_WORKER, NULL },
	{ "tqdm._monitor", "run", ROLE_HOUSEKEEPING, NULL },
};

static bool is_plumbing(const struct python_call *call)
{
	return symbol_is_among(call->module, NAMES("threading", "queue", "selectors")) ||
	       symbol_has_prefix_among(call->module,
				       NAMES("multiprocessing.connection", "multiprocessing.queues",
					     "multiprocessing.synchronize"));
}

static const struct rest *find_rest(const struct thread_view *thread, const struct python_call **in)
{
	enum wait_class class = wait_class(&thread->wait);
	if (thread->wait.kind == &wait_pipe_write || thread->wait.kind == &wait_socket_write ||
	    class == CLASS_EXIT || thread->object.reader->owner)
		return NULL;
	// None rests on a lock that it takes itself, as a feeder does that wants its queue's pipe.
	bool wants_lock = class == CLASS_LOCK || thread->wait.shared;
	vec_each(call, study_calls(thread)) {
		*in = call;
		for (const struct rest *rest = rests; rest < rests + ARRAY_SIZE(rests); rest++)
			if (call_is(call, rest->module, rest->function))
				return wants_lock && call == study_calls(thread)->at ? NULL : rest;
		if (!is_plumbing(call) || same_string(call->function, "put"))
			break;
	}
	return NULL;
}

bool python_awaits_results(const struct thread_view *thread)
{
	const struct python_call *call;
	const struct rest *rest = thread->wait.kind ? find_rest(thread, &call) : NULL;
	return rest && rest->jobs;
}

// While a worker of pytest-xdist runs a test, all that its controller can send is more tests.
static bool receives_tests(const struct thread_view *thread)
{
	if (!calls_find(study_calls(thread), "execnet.gateway_base", "_thread_receiver") ||
	    thread->wait.kind != &wait_pipe_read)
		return false;
	vec_each(other, &thread->process->threads)
		if (study_running_test(*other))
			return true;
	return false;
}

// A thread of multiprocessing's own making, that takes what it is to do from a queue.
static bool consumes_queue(const struct thread_view *thread)
{
	return thread->is_main &&
	       same_string(study_of(thread)->found.call, "multiprocessing.Queue.get") &&
	       calls_find(study_calls(thread), "multiprocessing.process", "_bootstrap");
}

enum wait_role python_role_of(const struct thread_view *thread)
{
	struct python *python = interpreter_of(thread->process);
	const struct python_call *call;
	const struct rest *rest = find_rest(thread, &call);
	if (rest)
		return rest->jobs && object_length(python, call_get(python, call, rest->jobs))
			       ? ROLE_UNKNOWN
			       : rest->role;
	if (receives_tests(thread))
		return ROLE_HOUSEKEEPING;
	bool awaits_tests =
		calls_find(study_calls(thread), "__channelexec__", "pytest_runtestloop") &&
		!study_running_test(thread);
	return awaits_tests || consumes_queue(thread) ? ROLE_WORKER : ROLE_UNKNOWN;
}
