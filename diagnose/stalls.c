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
	// A tracer such as strace stops its target all the time, for a moment.
	struct finding *finding = finding_add(findings, VERDICT_STOPPED,
					      !stopped	 ? "frozen-cgroup"
					      : debugged ? "debugger"
							 : "signal",
					      debugged ? CERTAINTY_LIKELY : CERTAINTY_PROVED);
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

static void find_for_thread(const struct inquiry *inquiry, const struct snapshot_thread *thread)
{
	const struct wait *wait = &thread->wait;
	struct findings *findings = inquiry->findings;
	bool idle = !inquiry->snapshot->is_moving && !thread->process->is_bystander;
	bool leaked = wait->leaked && holders_are_idle(inquiry->snapshot, wait);
	struct finding *finding;
	if (thread->state == STATE_UNINTERRUPTIBLE && wait->kind != &wait_vfork) {
		finding = finding_add(findings, VERDICT_IO_STALL, "uninterruptible-sleep",
				      CERTAINTY_LIKELY);
		finding_say(finding, thread, "stays in uninterruptible sleep, waiting for ", "");
	} else if (leaked && wait->kind == &wait_file_lock) {
		finding = finding_add(findings, VERDICT_ABANDONED_LOCK, "leaked-descriptor",
				      CERTAINTY_LIKELY);
		finding_say(finding, thread, "wants the lock on ", "");
		text_printf(
			&finding->summary,
			"; process %d took it and has exited, but process %d inherited the descriptor",
			wait->owner, wait->holders.at[0].pid);
	} else if (leaked && idle) {
		finding = finding_add(findings, VERDICT_WAITING, "leaked-descriptor",
				      CERTAINTY_LIKELY);
		finding_say(finding, thread, "gets no end-of-file from ", "");
		text_printf(&finding->summary,
			    ", because process %d inherited a write end and was left running",
			    wait->holders.at[0].pid);
	} else if (idle && wait->on_terminal) {
		finding =
			finding_add(findings, VERDICT_WAITING, "terminal-prompt", CERTAINTY_PROVED);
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
		text_add(&finding->summary, text_string(&gpu->where));
	}
	if (inquiry->snapshot->is_moving || !gpu->runtimes[1] || !process->threads.len)
		return;
	finding = finding_add(inquiry->findings, VERDICT_WAITING, "two-gpu-runtimes",
			      CERTAINTY_LIKELY);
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
