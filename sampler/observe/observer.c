// The choice of means for one thread: /proc if it is blocked, and else a stop or perf_event.
#include "sampler/collect/spin.h"
#include "sampler/observe/observer_internal.h"
#include "sampler/observe/opaque.h"
#include "sampler/proc/probe.h"
#include "sampler/proc/sleeper.h"

// After this, a thread that has not stopped is checked for having gone to sleep.
#define SLOW_STOP_NS (5 * MILLISECOND)

void observer_add_marker(struct observer *observer, struct thread *thread, enum thread_state state,
			 enum marker marker, enum weight weight)
{
	struct capture *capture = capture_new(&observer->queue, thread);
	capture->state = state;
	capture->marker = marker;
	capture->weighing.weight = weight;
	if (state != STATE_RUNNING)
		capture_settle(capture);
	capture_enqueue(&observer->queue, capture);
}

static void add_marker(struct observer *observer, struct thread *thread, enum thread_state state,
		       enum marker marker)
{
	enum weight weight = perf_of(thread)->serves ? WEIGHT_KERNEL : WEIGHT_UNKNOWN;
	// These pass soon, and so must not take the CPU time of what came before while they wait.
	bool is_brief = marker == MARKER_EXITING || marker == MARKER_YOUNG;
	if (is_brief && weight == WEIGHT_UNKNOWN && state == STATE_RUNNING &&
	    !cpu_presence_is_likely(&observer->cpus_taken, thread))
		weight = WEIGHT_NONE;
	observer_add_marker(observer, thread, state, marker,
			    state == STATE_RUNNING ? weight : WEIGHT_NONE);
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

// The CPU time that our stop made a sleeper use is no sign of progress.
static void finish_restart(struct thread *thread)
{
	in_flight_of(thread)->restarting = false;
	sighting_settle(thread);
	spin_discount(thread, thread->count.cpu_ns);
}

static enum blocked_look observe_if_blocked(struct observer *observer, struct thread *thread)
{
	char text[256];
	struct call call;
	struct regs regs;
	uint64_t runs = thread->count.runs;
	if (!proc_file_read(&live_thread(thread)->syscall_file, thread->process->pid, thread->tid,
			    "syscall", text, sizeof(text)))
		return LOOK_MOVED;
	// A thread that is being woken from our last stop shows registers too, but no call.
	if (!call_parse(text, &call, &regs) ||
	    (call.number == NO_CALL && thread_read_stat(thread) && thread->stat.state == 'R'))
		return LOOK_RUNNING;
	// It has ended without another turn on a CPU, so its count would never show that.
	if (task_is_dead(&thread->stat))
		return LOOK_DONE;
	if (in_flight_of(thread)->restarting && runs_since_sighting(thread) == 1 &&
	    thread_is_blocked(thread) && call_is_same(&thread->seen.regs, &regs) &&
	    thread_read_count(thread) && thread->count.runs == runs) {
		finish_restart(thread);
		return LOOK_DONE;
	}
	struct capture *capture = capture_new(&observer->queue, thread);
	capture->state = thread->stat.state == 'R' ? STATE_SLEEPING : task_state(&thread->stat);
	capture->call = call;
	capture->regs = regs;
	// The kernel's own workers in a process, such as io_uring's, have no user registers.
	if (!regs.value[DWARF_PC] || thread->process->memory_blocked)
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
		capture->state = task_state(&thread->stat);
	in_flight_of(thread)->restarting = false;
	capture_settle(capture);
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
	if (in_flight_of(thread)->restarting && runs_since_sighting(thread) == 1) {
		finish_restart(thread);
	} else if (thread->stat.state != 'S' || !restarts || in_flight_of(thread)->pending ||
		   harm_of_stopping(thread) || !observer_interrupt(observer, thread)) {
		add_marker(observer, thread, task_state(&thread->stat), MARKER_UNREADABLE);
	}
}

static void observe_opaque_sleeper(struct observer *observer, struct thread *thread)
{
	enum sleeper_choice choice = sleeper_choose(thread);
	if (choice == SLEEPER_UNSEEN ||
	    (choice == SLEEPER_STOP && !observer_interrupt(observer, thread)))
		add_marker(observer, thread, task_state(&thread->stat), MARKER_UNREADABLE);
}

static void observe_running(struct observer *observer, struct thread *thread, enum marker objection)
{
	enum marker in_kernel = objection == MARKER_TRANSFER ? objection : MARKER_KERNEL;
	// A child that is about to exec is gone before perf_event would have a sample.
	bool try_perf = objection != MARKER_YOUNG && (objection || harm_prefers_perf(thread));
	if (try_perf && observe_by_perf(observer, thread, in_kernel))
		return;
	if (!objection && harm_is_too_early_to_tell(thread))
		objection = MARKER_NOT_STOPPED;
	if (!objection && harm_is_still_waking(thread))
		return;
	struct capture *capture = objection ? NULL : observer_new_stop(observer, thread);
	// That is most often a false alarm, and else the next tick will know why.
	if (capture && harm_has_just_arisen(thread)) {
		capture_recycle(&observer->queue, capture);
		return;
	}
	if (capture && observer_interrupt_for(observer, capture)) {
		perf_of(thread)->serves = perf_of(thread)->omits_kernel = false;
		return;
	}
	if (thread->stat.is_exiting || thread->stat.state == 'Z')
		add_marker(observer, thread, STATE_RUNNING, MARKER_EXITING);
	else if (objection || !observe_by_perf(observer, thread, in_kernel))
		add_marker(observer, thread, STATE_RUNNING,
			   objection ? objection : MARKER_NOT_STOPPED);
}

void observe_thread(struct observer *observer, struct thread *thread)
{
	struct process *process = thread->process;
	if (thread->tid == observer->held_tid) {
		observe_held(observer, thread);
		return;
	}
	bool runs = thread->stat.state == 'R';
	if (in_flight_of(thread)->pending &&
	    (runs || thread->stat.state == 't' ||
	     observer->targets->current.ns - in_flight_of(thread)->pending_since_ns < SLOW_STOP_NS))
		return;
	sighting_unsettle(thread);
	observer_read_own_perf(observer, thread);
	if (thread->stat.state == 'D' && process->readable && !process->memory_blocked)
		probe_memory(process);
	if (!process->readable || thread->stat.is_exiting || (runs && process->memory_blocked)) {
		add_marker(observer, thread, task_state(&thread->stat),
			   thread->stat.is_exiting ? MARKER_EXITING : MARKER_UNREADABLE);
		return;
	}
	if (!procfs_features()->syscall) {
		if (runs)
			observe_running(observer, thread, harm_of_stopping(thread));
		else if (sleepers_are_opaque())
			observe_opaque_sleeper(observer, thread);
		else
			observe_blocked_blindly(observer, thread);
		return;
	}
	// The reasons against a stop come first, so that the last check is as close to it as can
	// be.
	for (int attempt = 0; attempt < 3; attempt++) {
		bool expect_running = thread->stat.state == 'R';
		if (expect_running)
			observer_prepare_stop(observer, thread);
		enum marker objection = expect_running ? harm_of_stopping(thread) : 0;
		enum blocked_look look = observe_if_blocked(observer, thread);
		if (look == LOOK_DONE || in_flight_of(thread)->pending)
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

void observer_fini(struct observer *observer)
{
	capture_queue_fini(&observer->queue);
	vec_fini(&observer->spare.frames);
	vec_fini(&observer->fresh_waits);
	vec_fini(&observer->tracer.seized);
	map_fini(&observer->cpus_taken);
	vec_fini(&observer->ledger.claims);
}
