#include "symbolize/runtimes/python/waits.h"

#include <sys/syscall.h>

// Once the GIL has stayed with one thread for this long, its waiters are looked at again.
#define STANDSTILL_NS (50 * MILLISECOND)

static const enum wait_kind kinds[] = {
	[PYTHON_LOCK] = WAIT_PYTHON_LOCK,     [PYTHON_RLOCK] = WAIT_PYTHON_RLOCK,
	[PYTHON_IMPORT] = WAIT_IMPORT_LOCK,   [PYTHON_JOIN] = WAIT_JOIN,
	[PYTHON_SHUTDOWN] = WAIT_PYTHON_EXIT, [PYTHON_QUEUE] = WAIT_QUEUE,
	[PYTHON_EVENT] = WAIT_EVENT,	      [PYTHON_CONDITION] = WAIT_CONDITION,
	[PYTHON_SEMAPHORE] = WAIT_SEMAPHORE,  [PYTHON_BARRIER] = WAIT_BARRIER,
	[PYTHON_FUTURE] = WAIT_FUTURE,
};

static void become(struct wait *wait, enum wait_kind kind, uint64_t address, const char *name,
		   int64_t timeout_ns)
{
	wait_clear(wait);
	wait->kind = kind;
	wait->address = address;
	wait->name = name ? must_strdup(name) : NULL;
	wait->timeout_ns = timeout_ns;
}

void python_wait_decode(struct thread *thread, uint64_t gil_switches)
{
	struct wait *wait = &thread->wait;
	bool on_futex = thread->call.number == SYS_futex;
	struct python *python = wait->kind || on_futex ? interpreter_of(thread->process) : NULL;
	if (!python)
		return;
	const struct python_gil *gil =
		on_futex ? python_gil_at(python, thread->call.args[0]) : NULL;
	if (gil) {
		// One that was just woken, or is handing it over, may wait long for a core. It does
		// not have the GIL, but neither is it stuck.
		become(wait, WAIT_GIL, gil->address, "GIL", wait->kind ? FOREVER : 0);
		wait->gil_switches = wait->gil_switches_at_sighting = gil_switches;
		thread->settled &= gil_switches != GIL_UNREAD;
	} else if (thread->hint.python_links && wait->kind && wait->kind != WAIT_SLEEP) {
		scoped_text name = { 0 };
		bool on_semaphore = on_futex && !wait->shared && !wait->owner_address;
		struct python_wait found =
			python_decode_wait(python, thread_namespace_id(thread),
					   on_semaphore ? thread->call.args[0] : 0,
					   &thread->process->targets->python_sites, &name);
		if (found.kind)
			become(wait, kinds[found.kind],
			       found.kind == PYTHON_JOIN ? 0 : found.object,
			       name.len ? name.at : NULL, wait->timeout_ns);
		wait->python = found;
	}
	python_wait_read_holder(thread);
}

static int gil_holder(struct python *python, const struct wait *wait)
{
	const struct python_gil *gil = python_gil_at(python, wait->address);
	return gil && gil->locked ? gil->last_holder : 0;
}

bool python_wait_read_holder(struct thread *thread)
{
	struct wait *wait = &thread->wait;
	struct process *process = thread->process;
	enum python_wait_kind kind = wait->python.kind;
	if (wait->kind != WAIT_GIL && kind != PYTHON_RLOCK && kind != PYTHON_IMPORT &&
	    kind != PYTHON_JOIN)
		return false;
	struct python *python = interpreter_of(process);
	uint64_t ident = python_wait_owner(python, &wait->python);
	wait->owner = ident		       ? python_thread_id(python, ident)
		      : wait->kind == WAIT_GIL ? gil_holder(python, wait)
					       : 0;
	wait->certainty = CERTAINTY_PROVED;
	wait->holders.len = 0;
	const struct thread *owner =
		wait->owner ? process_thread_by_own_id(process, wait->owner) : NULL;
	if (owner && !(owner == thread && wait->kind == WAIT_GIL))
		vec_push(&wait->holders, { process->pid, owner->tid });
	// It may have unlocked and exited just now. If it is still the owner afterwards, it did
	// not.
	wait->owner_gone = ident && !owner && kind != PYTHON_JOIN &&
			   !(wait->owner && process_has_thread_now(process, wait->owner)) &&
			   python_wait_owner(python, &wait->python) == ident;
	return true;
}

bool python_wait_object_is_in(const struct thread *thread, struct process *other)
{
	struct python *theirs = interpreter_of(other);
	uint64_t object = thread->wait.python.object;
	return theirs && python_live_type(theirs, object) ==
				 python_live_type(thread->process->python.python, object);
}

static bool is_last_holder(struct python *python, struct thread *thread)
{
	const struct python_gil *gil = python_gil_at(python, thread->wait.address);
	return !gil || !gil->last_holder || gil->last_holder == thread_namespace_id(thread);
}

// With one change of hands, it is known who got it. But that and the count are two words, so a
// proof rests only on a count that has not changed at all.
bool gil_is_still_wanted(struct thread *thread)
{
	struct wait *wait = &thread->wait;
	struct process *process = thread->process;
	bool asleep = thread->settled && thread->state != STATE_RUNNING;
	struct python *python = wait->kind == WAIT_GIL && asleep ? interpreter_of(process) : NULL;
	if (!python || is_last_holder(python, thread) ||
	    python_gil_switches(python) - wait->gil_switches > 1)
		return false;
	wait->gil_switches = python_gil_switches(python);
	return wait->gil_switches == wait->gil_switches_at_sighting ||
	       process->targets->current.ns - process->python.gil_changed_ns < STANDSTILL_NS;
}

bool gil_is_still_withheld(struct thread *thread)
{
	const struct wait *wait = &thread->wait;
	struct python *python = thread->process->python.python;
	python_refresh(python, false);
	return wait->holders.len && gil_holder(python, wait) == wait->owner &&
	       python_gil_switches(python) == wait->gil_switches_at_sighting;
}
