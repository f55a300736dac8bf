// From the queue of copies to each thread's sighting, and to the recording.
#include "sampler/collect/departures.h"
#include "sampler/collect/rounds.h"
#include "sampler/collect/spin.h"
#include "sampler/collect/waits.h"
#include "sampler/observe/observer_internal.h"
#include "sampler/observe/opaque.h"
#include "symbolize/runtimes/rank_calls.h"
#include "symbolize/runtimes/runtimes.h"

// The backlog may grow to this while a large module is indexed; then sampling waits.
#define MAX_BACKLOG_BYTES (24 * MIB)

// A blocked thread shows only sp and pc. Where it is harmless, one stop gives the other registers.
static void refine(struct observer *observer, struct thread *thread)
{
	if (in_flight_of(thread)->pending || !harm_free_to_stop_blocked(thread) ||
	    !thread_is_unmoved(thread))
		return;
	struct capture *capture = observer_interrupt(observer, thread);
	if (!capture)
		return;
	capture->refines = true;
	capture->refined_sighting = thread->sightings;
	capture->since = thread->since;
}

static bool was_in_page_fault(const struct capture *capture)
{
	uint8_t code[REPEAT_PREFIX_BYTES];
	return capture->is_within_instruction &&
	       memory_read(&capture->thread->process->view.space->source.memory,
			   capture->regs.value[DWARF_PC], code, sizeof(code)) &&
	       (!instruction_is_repeated(code) ||
		(repeat_begins_page(&capture->regs) &&
		 capture->thread->stat.minor_faults != capture->thread->seen_minor_faults));
}

static void adopt(struct observer *observer, struct capture *capture)
{
	struct thread *thread = capture->thread;
	observer->targets->has_news |=
		thread->seen.state != STATE_RUNNING || capture->state != STATE_RUNNING;
	departures_note_stack(thread, &observer->spare);
	struct backtrace old = thread->seen.backtrace;
	thread->seen.backtrace = observer->spare;
	observer->spare = old;
	thread->kernel_frames.len = 0;
	vec_each(frame, &capture->kernel_frames)
		vec_push(&thread->kernel_frames, *frame);
	thread->is_in_fault = was_in_page_fault(capture);
	thread->seen_minor_faults = thread->stat.minor_faults;
	thread->seen.regs = capture->regs;
	thread->sightings++;
	if (!capture->refines) {
		thread->seen.state = capture->state;
		thread->seen.call = capture->call;
		thread->since = capture->since;
		thread->seen_ns = capture->taken.ns;
	}
	thread_decode_wait(thread, &capture->copy);
	if (thread->seen.object.needs_another_look)
		sighting_unsettle(thread);
	if (!capture->refines)
		rounds_note_sighting(thread);
	if (!thread->given_name)
		thread_ask_name(thread);
	harm_note_sighting(thread, capture->is_beyond_repair);
	if (capture->refines)
		spin_discount(thread, capture->count.cpu_ns);
	struct spin_evidence evidence = { capture->count.cpu_ns,
					  .omits_kernel = perf_of(thread)->omits_kernel };
	evidence.is_left_alone = harm_leaves_alone(thread, &evidence.traffic_cpu_ns);
	spin_note_sighting(thread, evidence);
	if (thread->process->is_bystander)
		return;
	if (capture->weighing.weight != WEIGHT_EXACT)
		capture->weighing.cpu_ns = capture->count.cpu_ns;
	ledger_add_sighting(&observer->ledger, thread, capture->weighing);
	if (!observer->recording)
		return;
	observer->samples++;
	// A rank that polls has another stack at each sample, and so would have another row.
	if (thread->seen.wait.kind &&
	    (thread->seen.state != STATE_RUNNING || thread->seen.wait.kind != &wait_rank_call ||
	     rank_call_has_lasted(&thread->seen)))
		vec_push(&observer->fresh_waits, thread);
}

static void note_truncated(struct observer *observer, const struct thread *thread)
{
	const struct frame *last = &vec_last(&thread->seen.backtrace.frames);
	while (last > thread->seen.backtrace.frames.at && frame_source_site(last))
		last--;
	if (thread->seen.backtrace.frames.len <= MAX_FRAMES)
		notes_add(&observer->targets->notes, "truncated-stack",
			  "a stack could not be followed beyond %s",
			  last->module ? module_path(last->module) : "code that is not mapped");
}

static void secure(struct capture *capture)
{
	runtimes_secure(&capture->thread->seen, &capture->copy);
}

void observer_drain(struct observer *observer, bool wait)
{
	for (struct capture *capture; (capture = capture_peek(&observer->queue));
	     capture_dequeue(&observer->queue)) {
		struct thread *thread = capture->thread;
		if (capture->refines &&
		    (capture->refined_sighting != thread->sightings || !thread_is_blocked(thread) ||
		     !call_is_same(&thread->seen.regs, &capture->regs))) {
			sighting_unsettle(thread);
			in_flight_of(thread)->restarting = false;
			continue;
		}
		// Code can be freed at any moment, and unwinding new addresses takes milliseconds.
		secure(capture);
		bool read_live;
		if (!capture_unwind(capture, wait || observer->queue.bytes > MAX_BACKLOG_BYTES,
				    &observer->spare, &read_live)) {
			for (size_t i = observer->queue.next; i < observer->queue.waiting.len; i++)
				secure(observer->queue.waiting.at[i]);
			return;
		}
		if (sleeper_is_as_before(capture, &observer->spare))
			continue;
		adopt(observer, capture);
		if (thread->seen.backtrace.quality == UNWIND_TRUNCATED &&
		    !thread->process->is_bystander && regs_has(&capture->regs, DWARF_FP))
			note_truncated(observer, thread);
		in_flight_of(thread)->wants_another_look =
			read_live || capture->marker == MARKER_NOT_STOPPED;
		if (thread->seen.backtrace.lacked_frame_pointer &&
		    !regs_has(&capture->regs, DWARF_FP) && !thread->ended)
			refine(observer, thread);
		if (observer->pending)
			observer_serve(observer);
	}
}

void observer_record_waits(struct observer *observer)
{
	vec_each(thread, &observer->fresh_waits)
		recorder_add_wait(observer->recorder, *thread, 0, NULL);
	observer->fresh_waits.len = 0;
}
