// The findings that a single thread or process shows by itself.
#include <fcntl.h>

#include "core/io.h"
#include "sampler/proc/access.h"
#include "sampler/proc/descriptor.h"
#include "sampler/collect/describe.h"
#include "sampler/collect/gpu_stall.h"

static bool file_has(const char *mount, const char *group, const char *file, const char *wanted)
{
	scoped_free char *path = must_format("/sys/fs/cgroup%s%.*s/%s", mount,
					     (int)strcspn(group, "\n"), group, file);
	scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
	char text[128] = "";
	read_at(fd, text, sizeof(text) - 1, 0);
	return strstr(text, wanted);
}

static bool is_frozen(const struct process *process)
{
	scoped_text groups = { 0 };
	if (!procfs_read(&groups, "%d/cgroup", process->live_tid))
		return false;
	const char *unified = procfs_field(groups.at, "0::"),
		   *freezer = strstr(groups.at, ":freezer:");
	return (unified && (file_has("", unified, "cgroup.events", "frozen 1") ||
			    file_has("/unified", unified, "cgroup.events", "frozen 1"))) ||
	       (freezer &&
		file_has("/freezer", freezer + strlen(":freezer:"), "freezer.state", "FROZEN"));
}

static bool find_stopped(struct process *process, bool thorough, struct findings *findings)
{
	size_t stopped = 0;
	vec_each(thread, &process->threads) {
		if ((*thread)->state == STATE_RUNNING)
			return false;
		stopped += (*thread)->state == STATE_STOPPED;
	}
	// Freezing runs each thread once, and so does thawing.
	if (!stopped && (thorough || process->progress.ran))
		process->progress.frozen = is_frozen(process);
	if (!stopped && !process->progress.frozen)
		return false;
	char name[64];
	int tracer =
		stopped ? access_tracer(process->pid, process->live_tid, name, sizeof(name)) : 0;
	bool debugged = tracer && tracer != getpid();
	// A tracer such as strace stops its target all the time, for a moment.
	struct finding *finding = finding_add(findings, VERDICT_STOPPED,
					      !stopped	 ? "frozen-cgroup"
					      : debugged ? "debugger"
							 : "signal",
					      debugged ? CERTAINTY_LIKELY : CERTAINTY_PROVED);
	text_printf(&finding->summary, "process %d (%s) ", process->pid, process->stat.name);
	if (debugged)
		text_printf(&finding->summary, "is held by its tracer, %s (pid %d)", name, tracer);
	else if (stopped)
		text_printf(&finding->summary,
			    "was stopped by a signal; `kill -CONT %d` resumes it", process->pid);
	else
		text_add(&finding->summary, "is in a frozen cgroup, as after `docker pause`");
	vec_each(thread, &process->threads)
		if (!stopped || (*thread)->state == STATE_STOPPED)
			finding_add_thread(finding, *thread);
	return true;
}

static struct finding *add_about(struct findings *findings, enum verdict kind, const char *cause,
				 const struct thread *thread, const char *before)
{
	struct finding *finding = finding_add(findings, kind, cause, CERTAINTY_LIKELY);
	finding_add_thread(finding, thread);
	text_printf(&finding->summary, "thread %d %s", thread->tid, before);
	describe_object(&thread->wait, &finding->summary);
	return finding;
}

// Line editors wait in select or poll, on the terminal alone.
static bool polls_only_terminal(struct thread *thread)
{
	scoped_vec struct ids fds = { 0 };
	struct descriptor descriptor;
	return thread->wait.kind == WAIT_POLL && thread->wait.timeout_ns == FOREVER &&
	       thread->tid == thread->process->pid && descriptor_list_polled(thread, &fds) &&
	       fds.len == 1 && descriptor_identify(thread->tid, fds.at[0], &descriptor) &&
	       descriptor.kind == DESCRIPTOR_TERMINAL;
}

static bool holders_are_idle(const struct thread *thread)
{
	vec_each(holder, &thread->wait.holders) {
		const struct process *process =
			targets_process(thread->process->targets, holder->pid);
		if (!process)
			return false;
		vec_each(other, &process->threads)
			if (!thread_is_blocked(*other))
				return false;
	}
	return true;
}

static void find_for_thread(struct thread *thread, bool progressing, struct findings *findings)
{
	const struct wait *wait = &thread->wait;
	bool idle = !progressing && !thread->process->is_bystander;
	if (thread->state == STATE_UNINTERRUPTIBLE && wait->kind != WAIT_VFORK) {
		add_about(findings, VERDICT_IO_STALL, "uninterruptible-sleep", thread,
			  "stays in uninterruptible sleep, waiting for ");
	} else if (wait->leaked && wait->kind == WAIT_FILE_LOCK && holders_are_idle(thread)) {
		struct finding *finding =
			add_about(findings, VERDICT_ABANDONED_LOCK, "leaked-descriptor", thread,
				  "wants the lock on ");
		text_printf(
			&finding->summary,
			"; process %d took it and has exited, but process %d inherited the descriptor",
			wait->owner, wait->holders.at[0].pid);
	} else if (wait->leaked && idle && holders_are_idle(thread)) {
		struct finding *finding = add_about(findings, VERDICT_WAITING, "leaked-descriptor",
						    thread, "gets no end-of-file from ");
		text_printf(&finding->summary,
			    ", because process %d inherited a write end and was left running",
			    wait->holders.at[0].pid);
	} else if (idle && (wait->kind == WAIT_TERMINAL_READ || polls_only_terminal(thread))) {
		struct finding *finding =
			finding_add(findings, VERDICT_WAITING, "terminal-prompt", CERTAINTY_PROVED);
		finding_add_thread(finding, thread);
		text_printf(
			&finding->summary,
			"thread %d waits for someone to type on the terminal; it may be showing a prompt",
			thread->tid);
	}
}

static void find_spinning(struct targets *targets, struct findings *findings)
{
	struct finding *finding = NULL;
	bool on_gpu = false;
	vec_each(process, &targets->processes) {
		vec_each(thread, &(*process)->threads) {
			if (!(*thread)->progress.spinning || (*process)->is_bystander ||
			    (*thread)->wait.kind == WAIT_GPU_IDLE ||
			    (gpu_has_work(*process) && gpu_is_awaited_by(*thread)))
				continue;
			on_gpu |= (*thread)->wait.kind == WAIT_GPU_SPIN;
			finding = finding ? finding
					  : finding_add(findings, VERDICT_SPINNING, "busy-wait",
							CERTAINTY_LIKELY);
			finding_add_thread(finding, *thread);
		}
	}
	if (finding)
		text_printf(
			&finding->summary, "%zu thread%s burn%s CPU %s", finding->tids.len,
			plural((int64_t)finding->tids.len), finding->tids.len == 1 ? "s" : "",
			on_gpu ? "spinning on a GPU signal, with no work in any queue that psamp can see"
			       : "in a wait loop");
}

void find_stalls(struct targets *targets, bool progressing, bool thorough,
		 struct findings *findings)
{
	vec_each(process, &targets->processes) {
		if (!(*process)->wanted || (*process)->ended ||
		    find_stopped(*process, thorough, findings))
			continue;
		vec_each(thread, &(*process)->threads)
			if ((*thread)->settled && !(*thread)->ended)
				find_for_thread(*thread, progressing, findings);
		find_gpu_stalls(*process, progressing, findings);
	}
	if (!progressing)
		find_spinning(targets, findings);
}
