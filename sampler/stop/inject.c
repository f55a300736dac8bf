#include "sampler/stop/inject.h"

#include <errno.h>

#include "sampler/stop/detour.h"

// On busy cores the thread may wait long for one. If it comes too late, it finishes by itself.
#define PATIENCE_NS (5 * SECOND)

static bool await_stop(struct injection *injection, struct trace_event *event)
{
	injection->is_lost |= !tracer_await_stop(injection->tid, now_ns() + PATIENCE_NS, event);
	return !injection->is_lost;
}

static bool read_own_registers(struct injection *injection)
{
	injection->is_away = false;
	injection->is_lost |= !tracer_read_registers(&(struct trace_event){ .tid = injection->tid },
						     &injection->own);
	return !injection->is_lost;
}

// The kernel sets up a handler as if nothing had happened, and stops the thread before it runs.
static bool deliver_signal(struct injection *injection, struct trace_event *event)
{
	tracer_set_registers(injection->tid, &injection->own.user);
	do
		tracer_stop_again(event);
	while (await_stop(injection, event) && !event->is_plain);
	return !injection->is_lost && read_own_registers(injection);
}

static bool send(struct injection *injection, const struct call *call)
{
	struct errand errand;
	errand_plan(&errand, &injection->own, injection->place, call);
	injection->is_away = true;
	return tracer_poke(injection->tid, injection->place, errand.code, sizeof(errand.code)) &&
	       detour_write_stack(injection->tid, errand.frame_address, errand.frame,
				  sizeof(errand.frame)) &&
	       tracer_set_registers(injection->tid, &errand.user);
}

static bool begin(struct injection *injection)
{
	struct memory_reader memory = tracer_memory(injection->tid);
	uint64_t place = detour_find_room(injection->tid, &memory, ERRAND_BYTES);
	if (!place || !memory_read(&memory, place, injection->before, ERRAND_BYTES) ||
	    !read_own_registers(injection))
		return false;
	injection->place = place;
	return true;
}

long injection_call(struct injection *injection, struct call call)
{
	if (injection->is_lost || (!injection->place && !begin(injection)))
		return injection->is_lost ? -ESRCH : -ENOSPC;
	struct trace_event event;
	for (int stops_at_call = -1; stops_at_call < 2; stops_at_call += event.at_call) {
		if (stops_at_call < 0 && !send(injection, &call))
			return -EPERM;
		stops_at_call = MAX(stops_at_call, 0);
		tracer_run_to_call(injection->tid);
		if (!await_stop(injection, &event))
			return -ESRCH;
		if (event.kind != TRACE_SIGNALLED)
			continue;
		if (!deliver_signal(injection, &event))
			return -ESRCH;
		event.at_call = false;
		stops_at_call = -1;
	}
	struct stopped_regs after;
	return tracer_read_registers(&event, &after) ? (long)after.user.rax : -ESRCH;
}

// Only from the kind of stop that it was in does the kernel restart the thread's own call.
void injection_end(struct injection *injection)
{
	struct trace_event event = { TRACE_INTERRUPTED, .tid = injection->tid };
	if (!injection->place || injection->is_lost)
		return;
	if (injection->is_away) {
		tracer_stop_again(&event);
		if (!await_stop(injection, &event) ||
		    (!event.is_plain && !deliver_signal(injection, &event)))
			return;
		tracer_set_registers(injection->tid, &injection->own.user);
	}
	tracer_poke(injection->tid, injection->place, injection->before, ERRAND_BYTES);
	tracer_set_aside(&event);
	*injection = (struct injection){ .tid = injection->tid };
}
