#include "sampler/observer.h"

#include <errno.h>

#include "sampler/access.h"
#include "sampler/hang/python_wait.h"
#include "sampler/hang/spin.h"
#include "sampler/perf.h"
#include "sampler/probe.h"

// The backlog may grow to this while a large module is indexed; then sampling waits.
#define MAX_BACKLOG_BYTES (24 * MIB)
// After this, a thread that has not stopped is checked for having gone to sleep.
#define SLOW_STOP_NS (5 * MILLISECOND)
#define POLL_NS (60 * MICROSECOND)
#define MAX_POLL_PAUSE 255

static enum thread_state state_of(char letter)
{
	if (letter == 'R')
		return STATE_RUNNING;
	if (letter == 'D')
		return STATE_UNINTERRUPTIBLE;
	return letter == 'T' || letter == 't' ? STATE_STOPPED : STATE_SLEEPING;
}

static void settle(struct thread *thread, struct capture *capture)
{
	capture->was_still = thread->settled = true;
	capture->count = thread->count;
	thread->settled_runs = thread->count.runs;
}

static void add_marker(struct observer *observer, struct thread *thread, enum thread_state state,
		       enum marker marker)
{
	struct capture *capture = capture_new(&observer->queue, thread);
	capture->state = state;
	capture->marker = marker;
	if (state != STATE_RUNNING)
		settle(thread, capture);
	capture_enqueue(&observer->queue, capture);
}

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
	} else if (access_ptrace_is_filtered()) {
		observer->ptrace_denied = true;
		access_explain_seccomp("ptrace", &why);
		notes_add(notes, "ptrace-denied", "%s. Meanwhile psamp stops no thread", why.text);
	}
}

static struct capture *interrupt(struct observer *observer, struct thread *thread)
{
	if (observer->ptrace_denied)
		return NULL;
	struct capture *capture = capture_new(&observer->queue, thread);
	int errnum = tracer_interrupt(&observer->tracer, thread->process->pid, thread->tid);
	if (errnum) {
		capture_recycle(&observer->queue, capture);
		if (errnum != ESRCH)
			note_refusal(observer, thread);
		return NULL;
	}
	observer->pending++;
	thread->pending_since_ns = observer->targets->current.ns;
	return thread->pending = capture;
}

static struct capture *take_pending(struct observer *observer, struct thread *thread)
{
	struct capture *capture = thread ? thread->pending : NULL;
	if (capture) {
		thread->pending = NULL;
		observer->pending--;
	}
	return capture;
}

static bool open_perf(struct observer *observer, struct thread *thread)
{
	int64_t now = observer->targets->current.ns;
	if (thread->perf || observer->perf_denied || thread->process->is_bystander ||
	    now < thread->perf_retry_ns)
		return thread->perf;
	thread->perf = perf_open(thread->tid, observer->perf_period_ns);
	thread->perf_sampled_cpu_ns = thread->count.cpu_ns;
	if (thread->perf || errno == ESRCH)
		return thread->perf;
	thread->perf_retry_ns = now + SECOND;
	struct perf_source *own = perf_open(0, SECOND);
	observer->perf_denied = !own && errno != ENOMEM && errno != EMFILE;
	perf_close(own);
	return false;
}

// False if perf_event cannot serve this thread.
static bool observe_by_perf(struct observer *observer, struct thread *thread, enum marker in_kernel)
{
	if (!open_perf(observer, thread))
		return false;
	struct regs regs = { 0 };
	struct stack_range stack;
	enum perf_result result = perf_latest(thread->perf, &regs, &stack);
	if (result == PERF_FRESH)
		thread->perf_sampled_cpu_ns = thread->count.cpu_ns;
	// The count lags by a scheduler tick. Beyond that, the samples were in the kernel and
	// withheld.
	if (thread->count.cpu_ns - thread->perf_sampled_cpu_ns >
	    2 * observer->perf_period_ns + 10 * MILLISECOND) {
		add_marker(observer, thread, STATE_RUNNING, in_kernel);
	} else if (result == PERF_FRESH || (result == PERF_OLD && thread->state != STATE_RUNNING)) {
		struct capture *capture = capture_new(&observer->queue, thread);
		capture->state = STATE_RUNNING;
		capture->regs = regs;
		capture_set_stack(capture, stack);
		capture_enqueue(&observer->queue, capture);
	} else if (thread->state != STATE_RUNNING) {
		add_marker(observer, thread, STATE_RUNNING, MARKER_NOT_STOPPED);
	}
	return true;
}

// A call that was stopped once goes on as restart_syscall, with its arguments still in place.
static void recover_restarted_call(struct thread *thread, struct call *call)
{
	scoped_text channel = { 0 };
	if (!procfs_read(&channel, "%d/task/%d/wchan", thread->process->pid, thread->tid))
		return;
	if (strstr(channel.at, "futex"))
		call->number = SYS_futex;
	else if (strstr(channel.at, "poll"))
		call->number = SYS_poll;
	else if (strstr(channel.at, "nanosleep"))
		call->number = call->args[0] < PAGE_BYTES ? SYS_clock_nanosleep : SYS_nanosleep;
}

enum blocked_look {
	LOOK_DONE,
	LOOK_RUNNING,
	LOOK_MOVED
};

// The arguments count too: within one run, a thread can leave a lock and sleep on another from the
// very same place.
static bool is_same_call(const struct thread *thread, const struct regs *regs)
{
	static const uint8_t compared[] = { DWARF_SP, DWARF_PC, DWARF_RDI, DWARF_RSI, DWARF_RDX };
	for (size_t i = 0; i < ARRAY_SIZE(compared); i++)
		if (regs_has(regs, compared[i]) && regs_has(&thread->regs, compared[i]) &&
		    regs->value[compared[i]] != thread->regs.value[compared[i]])
			return false;
	return thread_is_blocked(thread);
}

// The CPU time that our stop made a sleeper use is no sign of progress.
static void finish_restart(struct thread *thread)
{
	thread->restarting = false;
	thread->settled = true;
	thread->settled_runs = thread->count.runs;
	spin_discount(thread, thread->count.cpu_ns);
}

static enum blocked_look observe_if_blocked(struct observer *observer, struct thread *thread)
{
	char text[256];
	struct call call;
	struct regs regs;
	uint64_t runs = thread->count.runs;
	if (!proc_file_read(&thread->syscall_file, thread->process->pid, thread->tid, "syscall",
			    text, sizeof(text)))
		return LOOK_MOVED;
	// A thread that is being woken from our last stop shows registers too, but no call.
	if (!call_parse(text, &call, &regs) ||
	    (call.number == NO_CALL && thread_read_stat(thread) && thread->stat.state == 'R'))
		return LOOK_RUNNING;
	if (thread->restarting && runs == thread->settled_runs + 1 && is_same_call(thread, &regs) &&
	    thread_read_count(thread) && thread->count.runs == runs) {
		finish_restart(thread);
		return LOOK_DONE;
	}
	struct capture *capture = capture_new(&observer->queue, thread);
	capture->state = thread->stat.state == 'R' ? STATE_SLEEPING : state_of(thread->stat.state);
	capture->call = call;
	capture->regs = regs;
	// The kernel's own workers in a process, such as io_uring's, have no user registers.
	if (!regs.value[DWARF_PC] || thread->process->risk.memory_blocked)
		capture->marker = regs.value[DWARF_PC] ? MARKER_UNREADABLE : MARKER_KERNEL;
	else
		capture_copy_stack(capture, 0);
	if (call.number == SYS_restart_syscall)
		recover_restarted_call(thread, &capture->call);
	if ((thread->stat.state == 'R' && !thread_read_stat(thread)) ||
	    !thread_read_count(thread) || thread->count.runs != runs) {
		capture_recycle(&observer->queue, capture);
		return LOOK_MOVED;
	}
	if (thread->stat.state != 'R')
		capture->state = state_of(thread->stat.state);
	thread->restarting = false;
	settle(thread, capture);
	capture_enqueue(&observer->queue, capture);
	return LOOK_DONE;
}

// Without /proc/PID/syscall, only the wait channel says whether a sleeper may be stopped.
static void observe_blocked_blindly(struct observer *observer, struct thread *thread)
{
	scoped_text channel = { 0 };
	procfs_read(&channel, "%d/task/%d/wchan", thread->process->pid, thread->tid);
	const char *name = text_string(&channel);
	bool restarts =
		strstr(name, "futex") || strstr(name, "nanosleep") || same_string(name, "do_wait");
	if (thread->restarting && thread->count.runs == thread->settled_runs + 1) {
		finish_restart(thread);
	} else if (thread->stat.state != 'S' || !restarts || thread->pending ||
		   harm_of_stopping(thread) || !interrupt(observer, thread)) {
		add_marker(observer, thread, state_of(thread->stat.state), MARKER_UNREADABLE);
	}
}

static void observe_running(struct observer *observer, struct thread *thread, enum marker objection)
{
	enum marker in_kernel = objection == MARKER_TRANSFER ? objection : MARKER_KERNEL;
	// A child that is about to exec is gone before perf_event would have a sample.
	bool try_perf = objection != MARKER_YOUNG && (objection || harm_prefers_perf(thread));
	if (try_perf && observe_by_perf(observer, thread, in_kernel))
		return;
	if (!objection && interrupt(observer, thread))
		return;
	if (thread->stat.is_exiting || thread->stat.state == 'Z')
		add_marker(observer, thread, STATE_RUNNING, MARKER_KERNEL);
	else if (objection || !observe_by_perf(observer, thread, in_kernel))
		add_marker(observer, thread, STATE_RUNNING,
			   objection ? objection : MARKER_NOT_STOPPED);
}

static void observe_held(struct observer *observer, struct thread *thread);

void observe_thread(struct observer *observer, struct thread *thread)
{
	struct process *process = thread->process;
	if (thread->tid == observer->held_tid) {
		observe_held(observer, thread);
		return;
	}
	bool runs = thread->stat.state == 'R';
	if (thread->pending &&
	    (runs || thread->stat.state == 't' ||
	     observer->targets->current.ns - thread->pending_since_ns < SLOW_STOP_NS))
		return;
	thread->settled = false;
	if (thread->stat.state == 'D' && process->readable && !process->risk.memory_blocked)
		probe_memory(process);
	if (!process->readable || thread->stat.is_exiting ||
	    (runs && process->risk.memory_blocked)) {
		add_marker(observer, thread, state_of(thread->stat.state),
			   thread->stat.is_exiting ? MARKER_KERNEL : MARKER_UNREADABLE);
		return;
	}
	if (!procfs_features()->syscall) {
		if (runs)
			observe_running(observer, thread, harm_of_stopping(thread));
		else
			observe_blocked_blindly(observer, thread);
		return;
	}
	// The reasons against a stop come first, so that the last check is as close to it as can
	// be.
	for (int attempt = 0; attempt < 3; attempt++) {
		bool expect_running = thread->stat.state == 'R';
		enum marker objection = expect_running ? harm_of_stopping(thread) : 0;
		enum blocked_look look = observe_if_blocked(observer, thread);
		if (look == LOOK_DONE || thread->pending)
			return;
		if (look == LOOK_RUNNING && expect_running) {
			observe_running(observer, thread, objection);
			return;
		}
		if (!thread_read_count(thread) || !thread_read_stat(thread) ||
		    process_has_execed(process, &thread->stat))
			return;
	}
}

// A stop that lands just as the thread goes to sleep is no sample of CPU time.
static bool was_asleep(const struct stopped_regs *stop)
{
	return stop->call.number != NO_CALL &&
	       (stop->result == -EINTR || stop->result == RESTART_UNLESS_HANDLER_FORBIDS ||
		stop->result == RESTART_UNLESS_HANDLED || stop->result == RESTART_FROM_BLOCK);
}

static void fill_from_stop(struct capture *capture, const struct stopped_regs *stop,
			   bool job_stopped)
{
	struct thread *thread = capture->thread;
	capture->regs = stop->regs;
	capture->call = stop->call;
	capture->state = job_stopped	    ? STATE_STOPPED
			 : was_asleep(stop) ? STATE_SLEEPING
					    : STATE_RUNNING;
	// At the end of an execve, the registers are already those of the next program.
	if (stop->is_32_bit || (stop->call.number == SYS_execve && stop->result == 0))
		capture->marker = MARKER_KERNEL;
	else
		capture_copy_stack(capture, stop->thread_pointer);
	capture->taken_ns = thread->process->targets->current.ns;
	thread->restarting = capture->state != STATE_RUNNING;
}

static void serve_stop(struct observer *observer, const struct trace_event *event)
{
	struct thread *thread = targets_thread(observer->targets, event->tid);
	struct capture *capture = take_pending(observer, thread);
	struct stopped_regs stop;
	bool readable = tracer_read_registers(event->tid, &stop);
	// A job stop fails these calls without psamp too.
	bool ours = readable && event->kind != TRACE_JOB_STOPPED &&
		    !(event->kind == TRACE_SIGNALLED && event->signal == SIGSTOP);
	long repair = ours ? harm_repair(event->tid, &stop) : 0;
	if (repair)
		tracer_set_result(event->tid, repair);
	if (capture && readable)
		fill_from_stop(capture, &stop, event->kind == TRACE_JOB_STOPPED);
	// A thread with a core to itself runs on at once, so its count is read after it is let go.
	bool counts_later =
		capture && readable && observer->polling && capture->state == STATE_RUNNING;
	if (capture && readable && !counts_later) {
		thread_read_count(thread);
		settle(thread, capture);
	}
	if (!observer->tracer.holding || !observer->listener(observer->listener_context, event))
		tracer_release(&observer->tracer, event);
	if (counts_later) {
		thread_read_count(thread);
		settle(thread, capture);
	}
	if (thread && (!capture || counts_later))
		thread->settled = false;
	if (capture && ours && (event->kind == TRACE_INTERRUPTED || stop.result != -EINTR))
		harm_account(thread, &stop, repair);
	if (!capture)
		return;
	// If it slept in the meantime, that time has gone to the sleep.
	if (!capture->refines && thread->since.tick > capture->since.tick)
		capture->since = observer->targets->previous;
	if (readable)
		capture_enqueue(&observer->queue, capture);
	else
		capture_recycle(&observer->queue, capture);
}

static void observe_held(struct observer *observer, struct thread *thread)
{
	struct stopped_regs stop;
	if (!tracer_read_registers(thread->tid, &stop))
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
		observer->listener(observer->listener_context, &event);
	}
}

static bool awaits_a_stop(struct observer *observer)
{
	vec_each(process, &observer->targets->processes)
		vec_each(thread, &(*process)->active)
			if ((*thread)->pending && (*thread)->stat.state != 'D' && !(*thread)->ended)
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

static int64_t take_cpu(struct observer *observer, struct thread *thread, int64_t up_to_ns)
{
	int64_t cpu_ns = MAX(up_to_ns - thread->credited_cpu_ns, 0);
	thread->credited_cpu_ns += cpu_ns;
	observer->credited_cpu_ns += observer->recording ? cpu_ns : 0;
	return cpu_ns;
}

void observer_settle_cpu(struct observer *observer, struct thread *thread, struct moment at)
{
	if (thread->process->is_bystander)
		return;
	int64_t cpu_ns = take_cpu(observer, thread, thread->count.cpu_ns);
	if (observer->recording && cpu_ns)
		recorder_add_unplaced_cpu(observer->recorder, thread, at, MARKER_BETWEEN_SAMPLES,
					  cpu_ns);
}

// A blocked thread shows only sp and pc. Where it is harmless, one stop gives the other registers.
static void refine(struct observer *observer, struct thread *thread)
{
	if (thread->pending || !harm_free_to_stop_blocked(thread) || !thread_is_unmoved(thread))
		return;
	struct capture *capture = interrupt(observer, thread);
	if (!capture)
		return;
	capture->refines = true;
	capture->refined_sighting = thread->sightings;
	capture->since = thread->since;
}

static void adopt(struct observer *observer, struct capture *capture)
{
	struct thread *thread = capture->thread;
	struct backtrace old = thread->backtrace;
	thread->backtrace = observer->spare;
	observer->spare = old;
	thread->regs = capture->regs;
	thread->sightings++;
	if (!capture->refines) {
		thread->state = capture->state;
		thread->call = capture->call;
		thread->since = capture->since;
		thread->seen_ns = capture->taken_ns;
	}
	wait_decode(thread);
	python_wait_decode(thread, capture->gil_switches);
	gpu_wait_decode(thread);
	if (thread->hint.python_links && !thread->python_name)
		interpreter_name_thread(thread);
	harm_note_sighting(thread);
	if (capture->refines)
		spin_discount(thread, capture->count.cpu_ns);
	spin_note_sighting(&observer->wait_loops, thread, capture->count.cpu_ns);
	if (thread->process->is_bystander)
		return;
	// CPU time that was used before a sleep waits for the next sample that finds the thread
	// running.
	int64_t cpu_ns = thread->state == STATE_RUNNING
				 ? take_cpu(observer, thread, capture->count.cpu_ns)
				 : 0;
	if (!observer->recording)
		return;
	recorder_add_sighting(observer->recorder, thread, thread->since, cpu_ns);
	observer->samples++;
	if (thread->wait.kind != WAIT_NONE)
		vec_push(&observer->fresh_waits, thread);
}

static void note_truncated(struct observer *observer, const struct thread *thread)
{
	const struct frame *last = &vec_last(&thread->backtrace.frames);
	while (last > thread->backtrace.frames.at && frame_python_site(last))
		last--;
	if (thread->backtrace.frames.len <= MAX_FRAMES)
		notes_add(&observer->targets->notes, "truncated-stack",
			  "a stack could not be followed beyond %s",
			  last->module ? module_path(last->module) : "code that is not mapped");
}

void observer_drain(struct observer *observer, bool wait)
{
	for (struct capture *capture; (capture = capture_peek(&observer->queue));
	     capture_dequeue(&observer->queue)) {
		struct thread *thread = capture->thread;
		if (capture->refines && (capture->refined_sighting != thread->sightings ||
					 !is_same_call(thread, &capture->regs))) {
			thread->settled = thread->restarting = false;
			continue;
		}
		// Code can be freed at any moment, and unwinding new addresses takes milliseconds.
		interpreter_name_frames(capture);
		bool read_live;
		if (!capture_unwind(capture, wait || observer->queue.bytes > MAX_BACKLOG_BYTES,
				    &observer->spare, &read_live)) {
			for (size_t i = observer->queue.next; i < observer->queue.waiting.len; i++)
				interpreter_name_frames(observer->queue.waiting.at[i]);
			return;
		}
		adopt(observer, capture);
		if (thread->backtrace.quality == UNWIND_TRUNCATED &&
		    !thread->process->is_bystander && regs_has(&capture->regs, DWARF_FP))
			note_truncated(observer, thread);
		thread->wants_another_look = read_live || capture->marker == MARKER_NOT_STOPPED;
		if (thread->backtrace.lacked_frame_pointer && !regs_has(&capture->regs, DWARF_FP) &&
		    !thread->ended)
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

void observer_forget_thread(struct observer *observer, struct thread *thread)
{
	struct capture *capture = take_pending(observer, thread);
	if (capture)
		capture_recycle(&observer->queue, capture);
	thread->ended = true;
	harm_note_sighting(thread);
}

void observer_fini(struct observer *observer)
{
	capture_queue_fini(&observer->queue);
	vec_fini(&observer->spare.frames);
	vec_fini(&observer->fresh_waits);
	vec_fini(&observer->tracer.followers);
	map_fini(&observer->wait_loops);
}
