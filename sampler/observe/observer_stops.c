// Asking for stops, and serving them and every other event of the tracer.
#include <errno.h>
#include <sched.h>

#include <sys/wait.h>

#include "sampler/observe/observer_internal.h"
#include "sampler/proc/access.h"
#include "sampler/proc/endings.h"

#define POLL_NS (60 * MICROSECOND)
#define MAX_POLL_PAUSE 255

static void note_refusal(struct observer *observer, struct thread *thread)
{
	struct process *process = thread->process;
	struct notes *notes = &observer->targets->notes;
	struct error why;
	char name[64];
	int tracer = access_tracer(process->pid, thread->tid, name, sizeof(name));
	// The kernel also says EPERM of a thread that is exiting.
	if (!thread_read_stat(thread) || thread->stat.is_exiting || tracer == getpid())
		return;
	if (tracer) {
		notes_add(
			notes, "already-traced",
			"process %d is traced by %s (pid %d), so psamp cannot stop it; detach that for surer stacks",
			process->pid, name, tracer);
	} else if (tracer_is_filtered()) {
		observer->ptrace_denied = true;
		access_explain_seccomp("ptrace", &why);
		notes_add(notes, "ptrace-denied", "%s. Meanwhile psamp stops no thread", why.text);
	}
}

void observer_prepare_stop(struct observer *observer, struct thread *thread)
{
	if (observer->targets->config->no_stop || observer->ptrace_denied ||
	    thread->stat.processor == sched_getcpu())
		return;
	if (observer->polls_to_skip <= 0)
		tracer_mute();
	if (observer->recording)
		cpu_presence_read_ahead(thread);
}

struct capture *observer_new_stop(struct observer *observer, struct thread *thread)
{
	struct capture *capture = capture_new(&observer->queue, thread);
	capture->own_cpu = sched_getcpu();
	return capture;
}

struct capture *observer_interrupt_for(struct observer *observer, struct capture *capture)
{
	struct thread *thread = capture->thread;
	if (observer->ptrace_denied) {
		capture_recycle(&observer->queue, capture);
		return NULL;
	}
	int errnum = tracer_interrupt(&observer->tracer, thread->process->pid, thread->tid);
	if (errnum) {
		capture_recycle(&observer->queue, capture);
		if (errnum != ESRCH)
			note_refusal(observer, thread);
		return NULL;
	}
	observer->pending++;
	in_flight_of(thread)->pending_since_ns = observer->targets->current.ns;
	return in_flight_of(thread)->pending = capture;
}

struct capture *observer_interrupt(struct observer *observer, struct thread *thread)
{
	return observer_interrupt_for(observer, observer_new_stop(observer, thread));
}

static struct capture *take_pending(struct observer *observer, struct thread *thread)
{
	struct capture *capture = thread ? in_flight_of(thread)->pending : NULL;
	if (capture) {
		in_flight_of(thread)->pending = NULL;
		observer->pending--;
	}
	return capture;
}

static void fill_from_stop(struct capture *capture, const struct stopped_regs *stop,
			   bool job_stopped)
{
	struct thread *thread = capture->thread;
	capture->regs = stop->regs;
	capture->call = stop->call;
	capture->is_within_instruction = stop_is_within_instruction(stop);
	// A stop that lands just as the thread goes to sleep is no sample of CPU time.
	capture->state = job_stopped		 ? STATE_STOPPED
			 : stop_was_asleep(stop) ? STATE_SLEEPING
						 : STATE_RUNNING;
	if (stop->is_32_bit || stop_ends_an_exec(stop))
		capture->marker = MARKER_KERNEL;
	else
		capture_copy_stack(capture, stop->thread_pointer);
	in_flight_of(thread)->restarting = capture->state != STATE_RUNNING;
}

static void count_while_held(struct observer *observer, struct capture *capture)
{
	thread_read_count(capture->thread);
	if (observer->recording && !capture->refines)
		cpu_presence_weigh(&observer->cpus_taken, capture, false);
	capture_settle(capture);
}

// If it has not had its core back, another stop would find it in the same place and count it twice.
static void count_after_release(struct observer *observer, struct capture *capture)
{
	struct thread *thread = capture->thread;
	uint64_t runs = thread->count.runs;
	cpu_presence_weigh(&observer->cpus_taken, capture, true);
	thread_read_count(thread);
	capture_settle(capture);
	if (thread->count.runs != runs)
		sighting_unsettle(thread);
}

static bool is_kept(const struct observer *observer, const struct trace_event *event,
		    enum repair repair)
{
	return observer->keeper && observer->keeper(observer->keeper_context, event, repair);
}

static void serve_stop(struct observer *observer, const struct trace_event *event)
{
	struct thread *thread = targets_thread(observer->targets, event->tid);
	struct capture *capture = take_pending(observer, thread);
	struct stopped_regs stop;
	if (thread)
		in_flight_of(thread)->stops++;
	bool readable = tracer_read_registers(event, &stop);
	enum repair repair = readable ? repair_stop(&observer->tracer, event, &stop) : REPAIR_NONE;
	if (capture && readable)
		fill_from_stop(capture, &stop, event->kind == TRACE_JOB_STOPPED);
	// A thread with a core to itself runs on at once, so its count is read after it is let go.
	bool counts = capture && readable && !stop_ends_an_exec(&stop);
	bool counts_later = counts && observer->polling && cpu_presence_is_plain(capture, &stop);
	if (counts && !counts_later)
		count_while_held(observer, capture);
	if (!is_kept(observer, event, repair) &&
	    (!observer->tracer.holding || !observer->listener(observer->listener_context, event)))
		tracer_release(&observer->tracer, event);
	if (counts_later)
		count_after_release(observer, capture);
	if (thread && !counts)
		sighting_unsettle(thread);
	if (thread)
		harm_learn(thread, repair);
	if (repair)
		repair_note(&observer->targets->notes, event->tid, &stop.call, repair);
	if (!capture)
		return;
	capture->taken = observer->targets->current;
	// If it slept in the meantime, that time has gone to the sleep.
	if (!capture->refines && thread->since.tick > capture->since.tick)
		capture->since = observer->targets->previous;
	if (readable)
		capture_enqueue(&observer->queue, capture);
	else
		capture_recycle(&observer->queue, capture);
}

void observe_held(struct observer *observer, struct thread *thread)
{
	struct stopped_regs stop;
	if (!tracer_read_registers(&(struct trace_event){ .tid = thread->tid }, &stop))
		return;
	struct capture *capture = capture_new(&observer->queue, thread);
	fill_from_stop(capture, &stop, false);
	capture_enqueue(&observer->queue, capture);
}

void observer_serve(struct observer *observer)
{
	struct trace_event event;
	// Bounded, since a held trace can bring events faster than they are served.
	for (int served = 0; served < 4096 && tracer_next(&observer->tracer, &event); served++) {
		if (event.kind != TRACE_EXITED && event.kind != TRACE_CHILD_STOPPED) {
			serve_stop(observer, &event);
			continue;
		}
		struct capture *capture =
			event.kind == TRACE_EXITED
				? take_pending(observer,
					       targets_thread(observer->targets, event.tid))
				: NULL;
		if (capture)
			capture_recycle(&observer->queue, capture);
		struct process *process = targets_process(observer->targets, event.tid);
		if (process && event.kind == TRACE_EXITED)
			ending_note(process, event.signal ?: W_EXITCODE(event.exit_status, 0));
		if (event.kind == TRACE_EXITED)
			is_kept(observer, &event, REPAIR_NONE);
		observer->listener(observer->listener_context, &event);
	}
}

static bool awaits_a_stop(struct observer *observer)
{
	vec_each(process, &observer->targets->processes)
		vec_each(thread, &live_process(*process)->active)
			if (in_flight_of(*thread)->pending && (*thread)->stat.state != 'D' &&
			    !(*thread)->ended)
				return true;
	return false;
}

// Waking from a sleep would add some 15 us to the stop. But if the thread needs psamp's own core,
// polling only delays it, so each miss doubles the pause until the next try.
static void poll_for_stops(struct observer *observer)
{
	if (!observer->pending || observer->polls_to_skip-- > 0)
		return;
	observer->polling = true;
	for (int64_t end_ns = now_ns() + POLL_NS; observer->pending && now_ns() < end_ns;)
		observer_serve(observer);
	observer->polling = false;
	observer->poll_pause =
		observer->pending ? MIN(2 * observer->poll_pause + 1, MAX_POLL_PAUSE) : 0;
	observer->polls_to_skip = observer->poll_pause;
}

void observer_collect(struct observer *observer, int64_t deadline_ns)
{
	poll_for_stops(observer);
	while (observer->pending && awaits_a_stop(observer) && now_ns() < deadline_ns) {
		tracer_sleep(deadline_ns);
		observer_serve(observer);
	}
}

void observer_forget_thread(struct observer *observer, struct thread *thread)
{
	struct capture *capture = take_pending(observer, thread);
	if (capture)
		capture_recycle(&observer->queue, capture);
	thread->ended = true;
	harm_note_sighting(thread, false);
}
