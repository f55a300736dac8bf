#include "sampler/record/open_call_log.h"

#include "instrument/arena.h"
#include "instrument/ticks.h"

enum {
	MAX_CALLS = 64 // of one thread
};

// Its caller's frame starts just above its return address. A call that was left by a longjmp that
// psamp did not see has none, and nor has one that jumped to code without probes and returned.
static bool is_on_stack(const struct thread *thread, const struct open_call *call)
{
	vec_each(frame, &thread->seen.backtrace.frames)
		if (frame->sp == call->sp + sizeof(uint64_t))
			return true;
	return !call->jump &&
	       (thread->seen.backtrace.quality < UNWIND_INFERRED || !thread_is_blocked(thread));
}

static void add_calls(struct recorder *recorder, struct process *process, int64_t time_ns,
		      struct arena_reader *reader)
{
	scoped_vec struct thread_calls open = { 0 };
	arena_open_calls(reader, (uint32_t)process_own_pid(process), MAX_CALLS, &open);
	uint64_t now = ticks_now(), rate = arena_field(reader, label.ticks_per_second);
	for (size_t i = open.len; i--;) {
		const struct open_call *call = &open.at[i].call;
		struct thread *thread = process_thread_by_own_id(process, (int)open.at[i].tid);
		if (!thread || !is_on_stack(thread, call))
			continue;
		struct function_name name = arena_name(reader, call->function);
		recorder_add_row(recorder, TABLE_OPEN_CALLS,
				 &(struct open_call_row){
					 time_ns, recorder_thread_key(recorder, thread), name.name,
					 name.module,
					 units_to_ns(now - MIN(now, call->start), rate), NULL });
	}
}

void open_call_log_add(struct recorder *recorder, struct process *process, int64_t time_ns)
{
	struct space *space = process->view.space;
	vec_each(mapping, &space->mappings) {
		if (!mapping_is_arena(mapping, &space->source.memory))
			continue;
		scoped(arena_reader_fini) struct arena_reader reader = { space->source.memory,
									 .address =
										 mapping->start };
		if (arena_is_read(arena_field(&reader, reader)))
			add_calls(recorder, process, time_ns, &reader);
	}
}
