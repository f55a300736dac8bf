#include "symbolize/runtimes/python/roles.h"

#include "symbolize/runtimes/frames.h"

// A thread rests if it has nothing but the library's waiting functions inside one of these.
// clang-format off
static const struct rest {
	const char *module, *function;
	enum wait_role role;
	// For one that calls what it is given, which may wait in the same way: its own queue.
	const char *queue;
	// For one that passes results on, and so may yet end any wait: the jobs that are out.
	const char *jobs;
} rests[] = {
	{ "concurrent.futures.thread", "_worker", ROLE_WORKER, .queue = "work_queue" },
	{ "concurrent.futures.process", "_process_worker", ROLE_WORKER, .queue = "call_queue" },
	{ "concurrent.futures.process", "wait_result_broken_or_wakeup", ROLE_HOUSEKEEPING, .jobs = "self.pending_work_items" },
	{ "concurrent.futures.process", "_queue_management_worker", ROLE_HOUSEKEEPING, .jobs = "pending_work_items" },
	{ "multiprocessing.pool", "worker", ROLE_WORKER, .queue = "inqueue" },
	{ "multiprocessing.pool", "_handle_tasks", ROLE_WORKER, .queue = "taskqueue" },
	{ "multiprocessing.pool", "_handle_results", ROLE_HOUSEKEEPING, .jobs = "cache" },
	{ "multiprocessing.pool", "_wait_for_updates", .role = ROLE_HOUSEKEEPING },
	{ "multiprocessing.queues", "_feed", ROLE_WORKER, .queue = "notempty" },
	{ "multiprocessing.resource_tracker", "main", .role = ROLE_HOUSEKEEPING },
	{ "multiprocessing.forkserver", "main", .role = ROLE_WORKER },
	{ "logging.handlers", "dequeue", .role = ROLE_WORKER },
	{ "torch.utils.data._utils.worker", "_worker_loop", ROLE_WORKER, .queue = "index_queue" },
	{ "tqdm._monitor", "run", .role = ROLE_HOUSEKEEPING },
};
// clang-format on

static bool is_plumbing(const struct python_call *call)
{
	return symbol_is_among(call->module, NAMES("threading", "queue", "selectors")) ||
	       symbol_has_prefix_among(call->module,
				       NAMES("multiprocessing.connection", "multiprocessing.queues",
					     "multiprocessing.synchronize"));
}

// A SimpleQueue has no frame of its own.
static bool is_at_own_queue(const struct thread_view *thread, const struct python_call *call,
			    const char *queue)
{
	struct python *python = interpreter_of(thread->process);
	uint64_t object = call > study_calls(thread)->at ? call_self(python, call - 1)
							 : study_of(thread)->found.object;
	return object && object == call_get(python, call, queue);
}

static const struct rest *find_rest(const struct thread_view *thread, const struct python_call **in)
{
	if (thread->wait.kind == &wait_pipe_write || thread->wait.kind == &wait_socket_write ||
	    wait_class(&thread->wait) == CLASS_EXIT || thread->object.reader->owner)
		return NULL;
	vec_each(call, study_calls(thread)) {
		*in = call;
		for (const struct rest *rest = rests; rest < rests + ARRAY_SIZE(rests); rest++)
			if (call_is(call, rest->module, rest->function))
				return !rest->queue || is_at_own_queue(thread, call, rest->queue)
					       ? rest
					       : NULL;
		if (!is_plumbing(call))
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
