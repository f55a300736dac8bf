#include "symbolize/runtimes/python/file_locks.h"

#include "symbolize/runtimes/lock_attempts.h"
#include "symbolize/runtimes/python/bytecode.h"
#include "symbolize/runtimes/python/study.h"

enum {
	MAX_CALLERS = 4
};

static bool calls_a_lock(struct python *python, const struct python_call *call)
{
	scoped_vec struct ops ops = { 0 };
	python_decode(python, call->link.code, &ops);
	vec_each(op, &ops)
		if (op->kind == OP_CALLS &&
		    (key_is(python, op->name, "flock") || key_is(python, op->name, "lockf")))
			return true;
	return false;
}

// These keep the file open between tries.
static bool is_in_locking_package(const struct python_call *call)
{
	return same_string(call->module, "fasteners.process_lock") ||
	       same_string(call->module, "portalocker.utils") ||
	       same_string(call->module, "locket");
}

void python_find_lock_attempt(struct thread_view *thread)
{
	if (!sleeps_briefly(thread))
		return;
	struct python *python = interpreter_of(thread->process);
	const struct python_calls *calls = study_calls(thread);
	for (size_t i = 0; i < MIN(calls->len, MAX_CALLERS); i++) {
		const struct python_call *call = &calls->at[i];
		if (same_string(call->module, "filelock._api")) {
			object_string(python,
				      call_get(python, call, "self._context.lock_file")
					      ?: call_get(python, call, "lock_filename"),
				      &lock_attempt_make(thread)->path);
			return;
		}
		if (is_in_locking_package(call) || (i == 0 && calls_a_lock(python, call))) {
			lock_attempt_make(thread);
			return;
		}
	}
}
