#include "symbolize/runtimes/python/interpreter.h"

#include "sampler/observe/capture.h"

enum {
	SPARE_LINKS = 128,
	LIVE_ATTEMPTS = 3
};

static void refresh(struct process *process, bool thorough)
{
	struct process_python *state = &process->python;
	uint64_t switches = python_gil_switches(state->python);
	python_refresh(state->python, thorough);
	state->refreshed_tick = process->targets->current.tick;
	state->listed_tick = thorough ? state->refreshed_tick : state->listed_tick;
	if (python_gil_switches(state->python) != switches)
		state->gil_changed_ns = process->targets->current.ns;
}

struct python *interpreter_of(struct process *process)
{
	if (process->python.python &&
	    process->python.refreshed_tick != process->targets->current.tick)
		refresh(process, false);
	return process->python.python;
}

void interpreter_prepare(struct capture *capture)
{
	struct thread *thread = capture->thread;
	struct python *python = interpreter_of(thread->process);
	if (!python)
		return;
	thread_namespace_id(thread);
	vec_reserve(&capture->chain.links, thread->hint.python_links + SPARE_LINKS);
	capture->gil_switches = python_gil_switches(python);
}

void interpreter_copy(struct capture *capture)
{
	const struct thread *thread = capture->thread;
	struct python *python = thread->process->python.python;
	if (!python || !thread->namespace_tid)
		return;
	python_copy_chain(python, thread->namespace_tid, false, &capture->chain);
	python_name_new_code(python, &capture->chain, &thread->process->targets->python_sites);
}

void interpreter_name_frames(struct capture *capture)
{
	struct process *process = capture->thread->process;
	if (process->python.python)
		python_name_chain(process->python.python, &capture->chain,
				  &process->targets->python_sites);
}

// A process that has no native stacks shows no modules either.
static void bind_if_unseen(struct process *process, enum marker marker)
{
	const struct process *parent = targets_process(process->targets, process->stat.parent_pid);
	int64_t now = process->targets->current.ns;
	if (!marker || now < process->python.next_bind_ns ||
	    (marker == MARKER_YOUNG && !(parent && parent->python.python)))
		return;
	process->python.next_bind_ns = now + MIN(now - process->start.ns, 5 * SECOND);
	python_bind_candidates(process->space);
}

static void find(struct process *process, enum marker marker)
{
	struct error why = { 0 };
	bind_if_unseen(process, marker);
	process->python.python =
		python_find(process->space, &process->python.modules_checked, &why);
	if (process->python.python)
		refresh(process, true);
	else if (why.text[0])
		notes_add(&process->targets->notes, "unknown-python", "%s", why.text);
}

bool interpreter_add_frames(struct capture *capture, struct backtrace *backtrace)
{
	struct thread *thread = capture->thread;
	struct process *process = thread->process;
	struct targets *targets = process->targets;
	struct python_chain *chain = &capture->chain;
	if (targets->config->no_python || !process->readable ||
	    capture->marker == MARKER_UNREADABLE || thread->stat.is_exiting)
		return false;
	if (!process->python.python)
		find(process, capture->marker);
	struct python *python = interpreter_of(process);
	if (!python)
		return false;
	// A thread that has only just entered Python may not have been listed.
	if (!chain->links.len && chain->status != CHAIN_TORN && capture->was_still &&
	    capture->state != STATE_RUNNING && python_is_in_stack(python, backtrace)) {
		refresh(process, process->python.listed_tick != targets->current.tick ||
					 !python_has_thread(python, thread_namespace_id(thread)));
		chain->status = CHAIN_UNREAD;
	}
	bool is_late = chain->status == CHAIN_UNREAD;
	for (int attempt = 1;; attempt++) {
		size_t native = backtrace->frames.len;
		if (is_late)
			python_copy_chain(python, thread_namespace_id(thread), true, chain);
		thread->hint.python_links = chain->links.len;
		if (python_merge(python, chain, &targets->python_sites, backtrace))
			return is_late && chain->links.len;
		if (!is_late || attempt == LIVE_ATTEMPTS)
			break;
		backtrace->frames.len = native;
	}
	notes_add(&targets->notes, "python-torn",
		  "Python's frames were changing or damaged, so a sample has only native ones");
	return false;
}

void interpreter_name_thread(struct thread *thread)
{
	struct python *python = interpreter_of(thread->process);
	scoped_text name = { 0 };
	if (!python || !python_thread_name(python, thread_namespace_id(thread), &name) || !name.len)
		return;
	free(thread->python_name);
	thread->python_name = must_strdup(name.at);
}
