#include "symbolize/runtimes/python/holders.h"

#include "symbolize/runtimes/python/event_loops.h"
#include "symbolize/runtimes/python/naming.h"

enum {
	MAX_THREADS = 1 << 16
};

// clang-format off
static const struct wait_kind process_lock = { "semaphore", CLASS_LOCK, "wants", .noun = "the multiprocessing.Lock" };

static const struct cause
	never_released = { "never-released", "wants ", ", which was taken outside any with block and not released",
		"take it in a with block, or release it in a finally, and not again while it is held" },
	no_permits = { "permits-exhausted", "waits on ", ", whose permits are all with those who are stuck too",
		"give a permit back before asking for another, or before waiting for someone who needs one" },
	holder_gone = { "owner-exited", "wants ", ", which no process that is still alive is known to hold",
		"do not kill a process that may hold it, as terminate() does, or make the lock or its queue anew afterwards" };
// clang-format on

const struct cause *python_permits_cause(void)
{
	return &no_permits;
}

void python_find_takers(struct thread_view *thread)
{
	const struct python_wait *found = &study_of(thread)->found;
	struct wait *wait = &thread->wait;
	wait->certainty = CERTAINTY_LIKELY;
	vec_each(other, &thread->process->threads)
		if (objects_contain(study_entered(*other), found->object))
			view_add_holder(thread, *other);
	if (found->kind == PYTHON_SEMAPHORE)
		wait->cause = wait->holders.len ? &no_permits : NULL;
	else if (wait->holders.len || !python_find_task_in_lock(thread))
		wait->cause = wait->holders.len || wait->may_be_inherited ? NULL : &never_released;
}

// As _multiprocessing has it.
struct shared_lock {
	uint64_t semaphore, last_taker;
	int32_t count; // of the times that this process has taken it, less those that it has
		       // released
	int32_t most;
};

static struct shared_lock read_shared_lock(struct python *python, uint64_t object)
{
	struct shared_lock lock = { 0 };
	if (!object_is(python, object, "_multiprocessing.SemLock") ||
	    !peek(python, object + (uint64_t)python->at.object_size, &lock, sizeof(lock)))
		return (struct shared_lock){ 0 };
	return lock;
}

// Each semaphore is a file of its own, wherever a process maps it.
static uint64_t file_of(const struct process_view *process, uint64_t semaphore)
{
	const struct mapping *mapping = maps_find(&process->space->mappings, semaphore);
	if (!mapping && semaphore) {
		space_refresh(process->space);
		mapping = maps_find(&process->space->mappings, semaphore);
	}
	return mapping ? mapping->inode : 0;
}

// A relative by fork has the same object in the same place. Any other shows it in a `with` block.
static void find_taker_in(struct thread_view *waiter, uint64_t object, struct process_view *process)
{
	struct python *python = interpreter_of(process);
	uint64_t file = file_of(waiter->process, waiter->call.args[0]);
	if (!python || !file)
		return;
	peek_afresh(python);
	scoped_vec struct objects candidates = { 0 };
	vec_push(&candidates, object);
	vec_each(thread, &process->threads)
		vec_each(entered, study_entered(*thread))
			vec_push(&candidates, object_get(python, *entered, "_semlock"));
	vec_each(candidate, &candidates) {
		struct shared_lock lock = read_shared_lock(python, *candidate);
		const struct thread_view *taker =
			lock.count > 0 && file_of(process, lock.semaphore) == file
				? thread_by_ident(process, lock.last_taker)
				: NULL;
		if (taker)
			view_add_holder(waiter, taker);
	}
}

bool python_find_process_lock(struct thread_view *thread)
{
	struct python *python = interpreter_of(thread->process);
	const struct python_calls *calls = study_calls(thread);
	struct wait *wait = &thread->wait;
	scoped_vec struct objects operands = { 0 };
	call_list_operands(python, calls->at, &operands);
	uint64_t object = 0;
	vec_each(operand, &operands)
		if (read_shared_lock(python, *operand).semaphore == thread->call.args[0])
			object = *operand;
	// The user's name is that of the object around it.
	scoped_text name = { 0 };
	if (!wait->name && name_in_calls(python, calls, object, &name) &&
	    ends_with(name.at, "._semlock")) {
		text_truncate(&name, name.len - strlen("._semlock"));
		wait_set_name(wait, name.at);
	}
	if (read_shared_lock(python, object).most != 1)
		return false;
	scoped_vec struct holders suspects = wait->holders;
	wait->holders = (struct holders){ 0 };
	vec_each(process, &thread->process->context->processes)
		find_taker_in(thread, object, *process);
	wait->kind = &process_lock;
	wait->certainty = CERTAINTY_LIKELY;
	wait->holders_are_suspects = !wait->holders.len;
	wait->cause = wait->holders.len ? NULL : &holder_gone;
	if (wait->holders_are_suspects)
		vec_each(suspect, &suspects)
			wait_add_holder(wait, *suspect);
	return true;
}

void python_find_non_daemons(struct thread_view *thread)
{
	struct python *python = interpreter_of(thread->process);
	scoped_vec struct objects threads = { 0 };
	object_list(python, python_module_variable(python, MODULE_THREADING, "_active"),
		    MAX_THREADS, &threads);
	thread->wait.certainty = CERTAINTY_LIKELY;
	thread->wait.holders_are_suspects = true;
	vec_each(object, &threads) {
		const struct thread_view *other =
			object_get_number(python, *object, "_daemonic")
				? NULL
				: thread_of_object(thread->process, *object);
		if (other && other != thread)
			view_add_holder(thread, other);
	}
}
