#include "symbolize/runtimes/python/interpreter.h"

enum {
	SPARE_LINKS = 128,
	LIVE_ATTEMPTS = 3
};

struct interpreter {
	struct python *python; // NULL until one is found
	size_t modules_checked;
	int64_t listed_tick, refreshed_tick;
	int64_t gil_changed_ns;
	int64_t next_bind_ns;
};

struct copied {
	struct python_chain chain;
	uint64_t gil_switches;
};

static void interpreter_fini(void *state)
{
	python_free(((struct interpreter *)state)->python);
}

static struct interpreter *state_of(const struct process_view *process)
{
	static const struct part part = { sizeof(struct interpreter), interpreter_fini };
	return part_of(&process->parts, &part);
}

static void copied_fini(void *state)
{
	vec_fini(&((struct copied *)state)->chain.links);
}

static struct copied *copied_in(const struct thread_copy *copy)
{
	static const struct part part = { sizeof(struct copied), copied_fini };
	return part_of(&copy->parts, &part);
}

// How many frames it had when it was last seen.
static size_t *links_of(const struct thread_view *thread)
{
	static const struct part part = { .size = sizeof(size_t) };
	return part_of(&thread->parts, &part);
}

int64_t interpreter_gil_changed_ns(const struct process_view *process)
{
	return state_of(process)->gil_changed_ns;
}

uint64_t interpreter_gil_switches(const struct thread_copy *copy)
{
	return copied_in(copy)->gil_switches;
}

const struct python_chain *interpreter_chain(const struct thread_copy *copy)
{
	return &copied_in(copy)->chain;
}

bool interpreter_runs_in(const struct thread_view *thread)
{
	return state_of(thread->process)->python && *links_of(thread);
}

static void refresh(struct process_view *process, bool lists_threads)
{
	struct interpreter *state = state_of(process);
	uint64_t switches = python_gil_switches(state->python);
	python_refresh(state->python, lists_threads);
	state->refreshed_tick = process->context->now->tick;
	state->listed_tick = lists_threads ? state->refreshed_tick : state->listed_tick;
	if (python_gil_switches(state->python) != switches)
		state->gil_changed_ns = process->context->now->ns;
}

struct python *interpreter_of(struct process_view *process)
{
	const struct interpreter *state = state_of(process);
	if (state->python && state->refreshed_tick != process->context->now->tick)
		refresh(process, false);
	return state->python;
}

static void prepare(struct thread_view *thread, struct thread_copy *copy)
{
	struct python *python = interpreter_of(thread->process);
	struct copied *copied = copied_in(copy);
	*copied = (struct copied){ .chain.links = copied->chain.links,
				   .gil_switches =
					   python ? python_gil_switches(python) : GIL_UNREAD };
	copied->chain.links.len = 0;
	if (python)
		vec_reserve(&copied->chain.links, *links_of(thread) + SPARE_LINKS);
}

// Only code that has not been seen before is named now.
static void copy_frames(struct thread_view *thread, struct thread_copy *copy)
{
	struct python *python = state_of(thread->process)->python;
	if (!python || !thread->own_tid)
		return;
	python_copy_chain(python, thread->own_tid, false, &copied_in(copy)->chain);
	python_name_new_code(python, &copied_in(copy)->chain, source_sites_of(thread->process));
}

static void name_frames(struct thread_view *thread, struct thread_copy *copy)
{
	struct python *python = state_of(thread->process)->python;
	if (python)
		python_name_chain(python, &copied_in(copy)->chain,
				  source_sites_of(thread->process));
}

// A process that has no native stacks shows no modules either.
static void bind_if_unseen(struct process_view *process, const struct thread_copy *copy)
{
	int64_t now = process->context->now->ns;
	if (!copy->marker || now < state_of(process)->next_bind_ns ||
	    (copy->marker == MARKER_YOUNG && !(copy->parent && state_of(copy->parent)->python)))
		return;
	state_of(process)->next_bind_ns = now + MIN(now - process->start_ns, 5 * SECOND);
	python_bind_candidates(process->space);
}

static void find(struct process_view *process, const struct thread_copy *copy)
{
	struct interpreter *state = state_of(process);
	struct error why;
	why.text[0] = '\0';
	bind_if_unseen(process, copy);
	state->python = python_find(process->space, &state->modules_checked, &why);
	if (state->python)
		refresh(process, true);
	else if (why.text[0])
		notes_add(process->context->notes, "unknown-python", "%s", why.text);
}

static bool add_frames(struct thread_view *thread, struct thread_copy *copy,
		       struct backtrace *backtrace)
{
	struct process_view *process = thread->process;
	struct python_chain *chain = &copied_in(copy)->chain;
	if (!state_of(process)->python)
		find(process, copy);
	struct python *python = interpreter_of(process);
	if (!python)
		return false;
	// A thread that has only just entered Python may not have been listed.
	if (!chain->links.len && chain->status != CHAIN_TORN && copy->is_asleep &&
	    python_is_in_stack(python, backtrace)) {
		refresh(process, state_of(process)->listed_tick != process->context->now->tick ||
					 !python_has_thread(python, thread->own_tid));
		chain->status = CHAIN_UNREAD;
	}
	bool is_late = chain->status == CHAIN_UNREAD;
	for (int attempt = 1;; attempt++) {
		size_t native = backtrace->frames.len;
		if (is_late)
			python_copy_chain(python, thread->own_tid, true, chain);
		*links_of(thread) = chain->links.len;
		if (python_merge(python, chain, source_sites_of(process), backtrace))
			return is_late && chain->links.len;
		if (!is_late || attempt == LIVE_ATTEMPTS)
			break;
		backtrace->frames.len = native;
	}
	notes_add(process->context->notes, "python-torn",
		  "Python's frames were changing or damaged, so a sample has only native ones");
	return false;
}

const struct frame_reader interpreter_frames = { prepare, copy_frames, name_frames,
						 .add = add_frames };
