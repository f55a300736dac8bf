#include "diagnose/stalls.h"

static bool find_stopped(const struct snapshot_process *process, struct findings *findings)
{
	size_t stopped = 0;
	vec_each(thread, &process->threads) {
		if (thread->state == STATE_RUNNING)
			return false;
		stopped += thread->state == STATE_STOPPED;
	}
	if (!stopped && !process->is_frozen)
		return false;
	bool debugged = stopped && process->tracer;
	// The tracer may only be slow.
	struct finding *finding = finding_add(findings, VERDICT_STOPPED,
					      !stopped	 ? "frozen-cgroup"
					      : debugged ? "debugger"
							 : "signal",
					      debugged ? CERTAINTY_LIKELY : CERTAINTY_PROVED);
	finding->advice =
		debugged ? "continue it in the debugger, or detach that"
		: stopped
			? "resume it; a job in the background is also stopped when it uses the terminal"
			: "thaw it, as with `docker unpause`";
	text_printf(&finding->summary, "process %d (%s) ", process->pid, process->name);
	if (debugged)
		text_printf(&finding->summary, "is held by its tracer, %s (pid %d)",
			    process->tracer_name, process->tracer);
	else if (stopped)
		text_printf(&finding->summary,
			    "was stopped by a signal; `kill -CONT %d` resumes it", process->pid);
	else
		text_add(&finding->summary, "is in a frozen cgroup, as after `docker pause`");
	vec_each(thread, &process->threads)
		if (!stopped || thread->state == STATE_STOPPED)
			finding_add_thread(finding, thread);
	return true;
}

static bool holders_are_idle(const struct snapshot *snapshot, const struct wait *wait)
{
	vec_each(holder, &wait->holders) {
		const struct snapshot_process *process = snapshot_process(snapshot, holder->pid);
		if (!process)
			return false;
		vec_each(other, &process->threads)
			if (!state_is_blocked(other->state))
				return false;
	}
	return wait->holders.len > 0;
}

// One that will soon wake up may have more to write, or may exit.
static bool holders_are_at_rest(const struct snapshot *snapshot, const struct wait *wait)
{
	vec_each(holder, &wait->holders)
		vec_each(other, &snapshot_process(snapshot, holder->pid)->threads)
			if (other->wait.timeout_ns < LONG_TIMEOUT_NS &&
			    other->wait.role != ROLE_HOUSEKEEPING)
				return false;
	return true;
}

static void add_heir(struct finding *finding, const struct snapshot *snapshot,
		     const struct wait *wait)
{
	const struct snapshot_process *heir = snapshot_process(snapshot, wait->holders.at[0].pid);
	text_printf(&finding->summary, "process %d (%s)", heir->pid, heir->name);
	if (wait->holders.len > 1)
		text_printf(&finding->summary, " and %zu more", wait->holders.len - 1);
}

// A program that was started beside the real writer, and has the pipe on a descriptor that it was
// most likely never told of.
static bool is_held_in_passing(const struct snapshot *snapshot,
			       const struct snapshot_thread *reader)
{
	const struct snapshot_process *own = reader->process;
	vec_each(holder, &reader->wait.holders) {
		const struct snapshot_process *other = snapshot_process(snapshot, holder->pid);
		if (!other || other->is_forked || same_string(other->name, own->name) ||
		    holder->fd <= STDERR_FILENO ||
		    (other->parent_pid != own->pid && other->parent_pid != own->parent_pid))
			return false;
		vec_each(thread, &other->threads)
			if (wait_class(&thread->wait) == CLASS_DATA)
				return false;
	}
	return reader->wait.kind == &wait_pipe_read && !reader->wait.is_named &&
	       !reader->wait.role && reader->tid == own->pid;
}

static bool find_leak(const struct inquiry *inquiry, const struct snapshot_thread *thread,
		      bool idle)
{
	const struct snapshot *snapshot = inquiry->snapshot;
	const struct wait *wait = &thread->wait;
	bool is_lock = wait->kind == &wait_file_lock;
	if (!(is_lock || idle) || !(wait->leaked || is_held_in_passing(snapshot, thread)) ||
	    !holders_are_idle(snapshot, wait))
		return false;
	bool is_likely = wait->leaked && wait->certainty != CERTAINTY_POSSIBLE &&
			 !wait->is_polled && holders_are_at_rest(snapshot, wait);
	struct finding *finding =
		finding_add(inquiry->findings, is_lock ? VERDICT_ABANDONED_LOCK : VERDICT_WAITING,
			    "leaked-descriptor", is_likely ? CERTAINTY_LIKELY : CERTAINTY_POSSIBLE);
	if (is_lock) {
		finding->advice =
			"open the lock file with O_CLOEXEC, or close it in what outlives the holder (`flock -o`, `9>&-`)";
		finding_say(finding, thread, "wants the lock on ", "");
		text_printf(&finding->summary, "; process %d took it and has exited, but ",
			    wait->owner);
		add_heir(finding, snapshot, wait);
		text_add(&finding->summary, " inherited the descriptor");
		return true;
	}
	finding->advice =
		wait->leaked
			? "redirect the output of what is left running, or end the child's whole process group"
			: "open the pipe with O_CLOEXEC, so that other children do not inherit it";
	finding_say(finding, thread, "gets no end-of-file from ", ", because ");
	add_heir(finding, snapshot, wait);
	text_printf(&finding->summary, " inherited a write end as fd %d and %s",
		    wait->holders.at[0].fd, wait->leaked ? "was left running" : "is idle");
	return true;
}

static void find_for_thread(const struct inquiry *inquiry, const struct snapshot_thread *thread)
{
	const struct wait *wait = &thread->wait;
	struct findings *findings = inquiry->findings;
	bool idle = !inquiry->snapshot->is_moving && !thread->process->is_bystander;
	struct finding *finding;
	if (thread->state == STATE_UNINTERRUPTIBLE && wait->kind != &wait_vfork) {
		finding = finding_add(findings, VERDICT_IO_STALL, "uninterruptible-sleep",
				      CERTAINTY_LIKELY);
		finding->advice =
			"check the disk, the file server or the driver, starting with `dmesg`; a signal will not end this wait";
		finding_say(finding, thread, "stays in uninterruptible sleep, waiting for ", "");
	} else if (!find_leak(inquiry, thread, idle) && idle && wait->on_terminal) {
		finding =
			finding_add(findings, VERDICT_WAITING, "terminal-prompt", CERTAINTY_PROVED);
		finding->advice =
			"answer it, or use the program's option for running without questions";
		finding_add_thread(finding, thread);
		text_printf(
			&finding->summary,
			"thread %d waits for someone to type on the terminal; it may be showing a prompt",
			thread->tid);
	}
}

static void find_gpu_stalls(const struct inquiry *inquiry, const struct snapshot_process *process)
{
	const struct snapshot_gpu *gpu = &process->gpu;
	struct finding *finding = NULL;
	vec_each(thread, &process->threads) {
		if (!gpu->has_work || !thread->awaits_gpu)
			continue;
		if (!finding)
			finding = finding_add(inquiry->findings, VERDICT_GPU_STALL,
					      gpu->is_at_kernel ? "unfinished-kernel"
								: "unsatisfied-barrier",
					      CERTAINTY_LIKELY);
		finding_add_thread(finding, thread);
	}
	if (finding) {
		finding->since_ns = gpu->since_ns;
		finding->advice =
			gpu->is_at_kernel
				? "look in that kernel for a loop that never ends; a collective waits for every rank"
				: "find the work that is to signal the barrier, which has not been submitted or is stuck too";
		text_add(&finding->summary, text_string(&gpu->where));
	}
	if (inquiry->snapshot->is_moving || !gpu->runtimes[1] || !process->threads.len)
		return;
	finding = finding_add(inquiry->findings, VERDICT_WAITING, "two-gpu-runtimes",
			      CERTAINTY_LIKELY);
	finding->advice = "have the program and its packages load the same ROCm";
	finding_add_thread(finding, process->threads.at);
	text_printf(
		&finding->summary,
		"process %d has two ROCm runtimes, which are known to hang each other: %s and %s",
		process->pid, gpu->runtimes[0], gpu->runtimes[1]);
}

void find_stalls(const struct inquiry *inquiry)
{
	vec_each(process, &inquiry->snapshot->processes) {
		if (find_stopped(process, inquiry->findings))
			continue;
		vec_each(thread, &process->threads)
			if (!thread->is_stale)
				find_for_thread(inquiry, thread);
		find_gpu_stalls(inquiry, process);
	}
}
