#include "symbolize/runtimes/python/waits.h"

#include "symbolize/runtimes/python/interpreter.h"
#include "symbolize/runtimes/python/study.h"

// A proof needs a count of the GIL's changes of hands that is no older than the last of them. A
// fresh one costs a look at every waiter, so that waits until the GIL has stayed with one thread
// for ten of its usual turns.
#define STANDSTILL_NS (50 * MILLISECOND)

static const struct wait_kind gil = { "gil", CLASS_LOCK, "wants", .noun = "the" };

struct waiter {
	uint64_t gil_switches, gil_switches_at_sighting;
};

static struct waiter *waiter_of(const struct thread_view *thread)
{
	static const struct part part = { .size = sizeof(struct waiter) };
	return part_of(&thread->parts, &part);
}

static struct owner read_owner(struct thread_view *thread)
{
	struct python *python = interpreter_of(thread->process);
	uint64_t ident = python_wait_owner(python, &study_of(thread)->found);
	return (struct owner){ ident ? python_thread_id(python, ident) : 0, ident };
}

static bool is_in_parent(struct thread_view *thread, struct process_view *parent)
{
	struct python *theirs = interpreter_of(parent);
	uint64_t object = study_of(thread)->found.object;
	return theirs && object &&
	       python_live_type(theirs, object) ==
		       python_live_type(interpreter_of(thread->process), object);
}

static void describe(struct thread_view *thread, struct text *out)
{
	struct python *python = interpreter_of(thread->process);
	peek_afresh(python);
	python_describe_state(python, &study_of(thread)->found, out);
	study_describe(thread, out);
}

static struct owner read_gil_holder(struct thread_view *thread)
{
	const struct python_gil *state =
		python_gil_at(interpreter_of(thread->process), thread->wait.address);
	bool is_held = state && state->locked && state->last_holder != thread->own_tid;
	return (struct owner){ .tid = is_held ? state->last_holder : 0 };
}

// With one change of hands, it is known who got it. But that and the count are two words, so a
// proof rests only on a count that has not changed at all.
static bool gil_is_still_wanted(struct thread_view *thread)
{
	struct waiter *waiter = waiter_of(thread);
	struct python *python = interpreter_of(thread->process);
	const struct python_gil *state = python_gil_at(python, thread->wait.address);
	if (!state || !state->last_holder || state->last_holder == thread->own_tid ||
	    python_gil_switches(python) - waiter->gil_switches > 1)
		return false;
	waiter->gil_switches = python_gil_switches(python);
	return waiter->gil_switches == waiter->gil_switches_at_sighting ||
	       thread->process->context->now->ns - interpreter_gil_changed_ns(thread->process) <
		       STANDSTILL_NS;
}

static bool gil_is_still_withheld(struct thread_view *thread)
{
	struct python *python = interpreter_of(thread->process);
	python_refresh(python, false);
	return thread->wait.holders.len && read_gil_holder(thread).tid == thread->wait.owner &&
	       python_gil_switches(python) == waiter_of(thread)->gil_switches_at_sighting;
}

static const struct object_reader gil_reader = { read_gil_holder,
						 .is_still_wanted = gil_is_still_wanted,
						 .is_still_withheld = gil_is_still_withheld },
				  owned = { .owner = read_owner },
				  ownerless = { .is_in_parent = is_in_parent,
						.describe = describe };

static void become(struct thread_view *thread, const struct wait_kind *kind, uint64_t address,
		   const char *name, int64_t timeout_ns)
{
	view_set_wait(thread, kind);
	wait_set_name(&thread->wait, name);
	thread->wait.address = address;
	thread->wait.timeout_ns = timeout_ns;
}

static void decode_in_python(struct python *python, struct thread_view *thread)
{
	const struct wait *wait = &thread->wait;
	scoped_text name = { 0 };
	bool on_semaphore =
		thread->call.number == SYS_futex && !wait->shared && !thread->object.reader->owner;
	struct python_wait found = python_decode_wait(
		python, thread->own_tid, on_semaphore ? thread->call.args[0] : 0, &name);
	bool joins = found.kind == PYTHON_JOIN;
	if (found.kind)
		become(thread, python_wait_kind(found.kind), joins ? 0 : found.object, name.at,
		       wait->timeout_ns);
	if (joins || found.kind == PYTHON_RLOCK || found.kind == PYTHON_IMPORT)
		thread->object.reader = &owned;
	else if (found.kind)
		thread->object.reader = &ownerless;
	thread->object.call = joins ? NULL : found.call;
	study_of(thread)->found = found;
}

void python_refine_wait(struct thread_view *thread, const struct thread_copy *copy)
{
	const struct wait_kind *kind = thread->wait.kind;
	study_forget(thread);
	bool on_futex = thread->call.number == SYS_futex;
	struct python *python = kind || on_futex ? interpreter_of(thread->process) : NULL;
	const struct python_gil *state =
		python && on_futex ? python_gil_at(python, thread->call.args[0]) : NULL;
	if (state) {
		// One that was just woken, or is handing it over, may wait long for a core. It does
		// not have the GIL, but neither is it stuck.
		become(thread, &gil, state->address, "GIL", kind ? FOREVER : 0);
		uint64_t switches = interpreter_gil_switches(copy);
		*waiter_of(thread) = (struct waiter){ .gil_switches = switches,
						      .gil_switches_at_sighting = switches };
		thread->object.reader = &gil_reader;
		thread->object.needs_another_look = switches == GIL_UNREAD;
	} else if (kind && kind != &wait_sleep && interpreter_runs_in(thread)) {
		decode_in_python(python, thread);
	}
}
