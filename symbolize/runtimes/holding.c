#include "symbolize/runtimes/holding.h"

#include "core/map.h"

enum {
	SEARCHED_FRAMES = 64,
	STEPS_PER_LOOK = 200000, // instructions, for one process
};

// What one look has found out, as many threads may want one lock.
struct found {
	bool is_begun;
	int64_t look_ns;
	size_t steps_left;
	struct map first_by_lock; // an index into `tids`, from 1
	struct ids tids;	  // lists that end in 0
};

static void found_fini(void *state)
{
	struct found *found = state;
	map_fini(&found->first_by_lock);
	vec_fini(&found->tids);
}

static struct found *found_in(const struct process_view *process)
{
	static const struct part part = { sizeof(struct found), found_fini };
	struct found *found = part_of(&process->parts, &part);
	if (!found->is_begun || found->look_ns != process->context->now->ns) {
		found_fini(found);
		*found = (struct found){ true, process->context->now->ns,
					 .steps_left = STEPS_PER_LOOK };
	}
	return found;
}

// The return addresses from which no such lock is ever touched.
static struct map *unconcerned_in(struct module *module)
{
	static const struct part part = { sizeof(struct map), map_fini_part };
	return module_part(module, &part);
}

static bool has_code(struct frame frame)
{
	return frame.module && module_image(frame.module);
}

struct search {
	const struct lock_family *family;
	uint64_t lock; // as in `struct lookahead`
	size_t *steps_left;
};

// Frame 0 and one that a signal has interrupted are not at a call.
static bool is_programs_call(const struct thread_view *thread, size_t depth,
			     const struct lock_family *family)
{
	struct frame frame = frame_at(thread, depth), inner = frame_at(thread, depth - 1);
	return depth && has_code(frame) && (inner.module || inner.address != MARKER_SIGNAL) &&
	       !frame_is_in_system(frame) &&
	       !(family->files &&
		 symbol_has_prefix_among(path_base(module_path(frame.module)), family->files));
}

static bool is_worth_a_look(const struct thread_view *thread, size_t depth,
			    const struct lock_family *family)
{
	struct frame frame = frame_at(thread, depth);
	return is_programs_call(thread, depth, family) &&
	       !map_get(unconcerned_in(frame.module), frame.address, (uintptr_t)family);
}

static struct outlook look_at(const struct thread_view *thread, struct frame frame,
			      const struct frame_state *state, struct machine *before,
			      struct search *search)
{
	struct lookahead request = { .module = frame.module,
				     .bias = state->bias,
				     .vaddr = frame.address + 1,
				     .regs = &state->regs,
				     .memory = &thread->process->space->source.memory,
				     .call_of = search->family->call_of,
				     .lock = search->lock,
				     .steps_left = search->steps_left,
				     .before = before };
	struct outlook outlook = x86_look_ahead(&request);
	if (outlook.is_unconcerned)
		map_put(unconcerned_in(frame.module), frame.address, (uintptr_t)search->family, 1);
	search->lock = request.lock;
	return outlook;
}

static bool will_release(const struct thread_view *thread, struct search *search, int times)
{
	size_t end = MIN(thread->backtrace.frames.len, SEARCHED_FRAMES);
	while (end && !is_worth_a_look(thread, end - 1, search->family))
		end--;
	if (!end || !*search->steps_left)
		return false;
	scoped_vec struct frame_states states = { 0 };
	unwind_again(thread->process->space, &thread->regs, &thread->backtrace, end, &states);
	struct machine before = { 0 };
	for (size_t depth = 0; depth < end && times > 0; depth++) {
		// A guard that is taking its lock has yet to note that it owns it.
		if (times > 1 ? !is_programs_call(thread, depth, search->family)
			      : !is_worth_a_look(thread, depth, search->family))
			continue;
		if (!states.at[depth].regs.known)
			break;
		struct outlook outlook = look_at(thread, frame_at(thread, depth), &states.at[depth],
						 &before, search);
		times -= outlook.releases;
		if (outlook.may_take)
			break;
	}
	return times <= 0;
}

// Those who want the lock come last, as they may be many and use up the steps.
static void list_holders(const struct process_view *process, struct search *search,
			 struct ids *tids)
{
	for (int times = 1; times <= 2; times++)
		vec_each(thread, &process->threads)
			// The stack of a thread that runs is no longer what its frames say.
			if ((*thread)->wait.kind &&
			    times == 1 + search->family->is_taking(*thread, search->lock) &&
			    will_release(*thread, search, times))
				vec_push(tids, (*thread)->tid);
	vec_push(tids, 0);
}

void holding_find(struct thread_view *waiter, const struct lock_family *family, uint64_t lock)
{
	struct found *found = found_in(waiter->process);
	if (!map_get(&found->first_by_lock, lock, (uintptr_t)family)) {
		map_put(&found->first_by_lock, lock, (uintptr_t)family, found->tids.len + 1);
		list_holders(waiter->process, &(struct search){ family, lock, &found->steps_left },
			     &found->tids);
	}
	size_t first = map_get(&found->first_by_lock, lock, (uintptr_t)family) - 1;
	for (const int *tid = vec_item(&found->tids, first); *tid; tid++)
		wait_add_holder(&waiter->wait,
				(struct holder){ waiter->process->pid, .tid = *tid });
	waiter->wait.certainty = CERTAINTY_LIKELY;
}

uint64_t holding_next_release(const struct thread_view *thread, const struct lock_family *family)
{
	struct search search = { family, 0, &found_in(thread->process)->steps_left };
	return will_release(thread, &search, 1) ? search.lock : 0;
}
