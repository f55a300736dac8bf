#include "sampler/proc/parties.h"

#include <sys/wait.h>

#include "sampler/collect/waits.h"
#include "sampler/proc/descriptor.h"
#include "sampler/proc/file_locks.h"
#include "sampler/proc/mappers.h"
#include "sampler/proc/other_ends.h"
#include "sampler/proc/unseen.h"
#include "symbolize/runtimes/frames.h"

enum {
	BY_PIDFD = 3, // P_PIDFD
	MAX_SHELL_DEPTH = 4,
};

static void find_children(struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	struct process *process = thread->process;
	const uint64_t *args = thread->seen.call.args;
	bool is_waitid = thread->seen.call.number == SYS_waitid;
	int by_pidfd =
		is_waitid && args[0] == BY_PIDFD ? descriptor_pid(thread->tid, (int)args[1]) : 0;
	int wanted = thread->seen.call.number == SYS_wait4 ? (int)args[0]
		     : is_waitid && args[0] == P_PID	   ? (int)args[1]
							   : by_pidfd;
	scoped_vec struct ids children = { 0 };
	procfs_children(process->pid, wait->kind == &wait_vfork ? thread->tid : 0, &children);
	// If any child will do, another thread could yet make one.
	wait->certainty = wanted > 0 || wait->kind == &wait_vfork || process->threads.len == 1
				  ? CERTAINTY_PROVED
				  : CERTAINTY_LIKELY;
	vec_each(child, &children) {
		struct task_stat stat;
		if (wanted > 0 &&
		    (process->in_pid_namespace && !by_pidfd ? procfs_namespace_id(*child, *child)
							    : *child) != wanted)
			continue;
		if (wait->kind != &wait_vfork ||
		    (process_stat_read(*child, &stat) && stat.has_not_execed))
			wait_add_holder(wait, (struct holder){ .pid = *child });
	}
}

// These suspend themselves only to wait for a child, whatever other signals they trap.
static bool is_in_a_shell(const struct thread *thread)
{
	const char *const *shells = NAMES("dash", "ash", "sh", "busybox", "zsh", "mksh", "timeout");
	for (size_t depth = 0; depth < MAX_SHELL_DEPTH; depth++) {
		struct frame frame = frame_at(&thread->seen, depth);
		if (frame_is_in_program(frame))
			return symbol_is_among(path_base(module_path(frame.module)), shells);
	}
	return false;
}

static bool awaits_sigchld(const struct thread *thread)
{
	const struct call *call = &thread->seen.call;
	uint64_t set, caught = thread->stat.caught_signals;
	if (call->number == SYS_pause ||
	    !process_read(thread->process, call->args[0], &set, sizeof(set)))
		return false;
	uint64_t wakers = call->number == SYS_rt_sigsuspend ? caught & ~set : set | caught;
	return wakers & SIGNAL_BIT(SIGCHLD) &&
	       (call->number == SYS_rt_sigsuspend || set & SIGNAL_BIT(SIGCHLD)) &&
	       (!(wakers & ORDER_SIGNALS) || is_in_a_shell(thread));
}

// As dash does for `wait`.
static bool refine_signal_wait(struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	if (thread->process->threads.len > 1 || !awaits_sigchld(thread))
		return false;
	find_children(thread);
	struct task_stat stat;
	bool has_live_child = false;
	vec_each(child, &wait->holders)
		has_live_child |= process_stat_read(child->pid, &stat) && !task_is_dead(&stat);
	if (has_live_child) {
		wait->kind = &wait_child;
	} else if (wait->holders.len) {
		wait->remark =
			"such as SIGCHLD, but its children have all exited already, and have not been reaped";
		wait->holders.len = 0;
	}
	wait->certainty = CERTAINTY_LIKELY;
	return true;
}

// The kernel lists the requests that wait for a descriptor.
static bool ring_accepts(const struct thread *thread)
{
	scoped_text info = { 0 };
	return thread->seen.wait.fd >= 0 &&
	       procfs_read(&info, "%d/fdinfo/%d", thread->tid, thread->seen.wait.fd) &&
	       strstr(text_string(&info), " op=13,"); // IORING_OP_ACCEPT
}

void find_parties(struct search *search, struct thread *thread)
{
	const struct wait_kind *kind = thread->seen.wait.kind;
	if (thread->seen.wait.in_memory)
		find_sharers(search, thread);
	else if (kind == &wait_child || kind == &wait_vfork)
		find_children(thread);
	else if (kind == &wait_file_lock)
		find_file_lock(search, thread);
	else if (kind->class == CLASS_DATA)
		find_other_end(search, thread);
	else if (kind == &wait_poll)
		find_polled_ends(search, thread);
	else if (kind == &wait_ring && ring_accepts(thread))
		thread->seen.wait.role = ROLE_SERVER;
}

// The call has the file itself, and goes on waiting when another thread closes its descriptor.
static bool refine_closed(struct thread *thread)
{
	static const struct wait_kind closed = {
		"closed-descriptor", CLASS_OUTSIDE, "waits on",
		.noun = "a descriptor that has been closed meanwhile"
	};
	const struct call *call = &thread->seen.call;
	scoped_vec struct ids fds = { 0 };
	if (call->number == SYS_accept || call->number == SYS_accept4 || call->number == SYS_read ||
	    call->number == SYS_recvfrom || call->number == SYS_recvmsg)
		procfs_list(&fds, "%d/fd", thread->tid);
	if (!fds.len || ids_contain(&fds, (int)call->args[0]))
		return false;
	view_set_wait(&thread->seen, &closed);
	return true;
}

bool refine_wait(struct search *search, struct thread *thread)
{
	const struct wait *wait = &thread->seen.wait;
	if (wait->kind == &wait_poll)
		return refine_poll(search, thread);
	if (wait->kind == &wait_in_kernel)
		return refine_closed(thread);
	if (wait->holders.len || wait->role || wait->owner_fate != OWNER_PRESENT)
		return false;
	if (wait->kind == &wait_sleep)
		return find_polled_file_lock(search, thread);
	if (wait->kind == &wait_signal)
		return refine_signal_wait(thread);
	return wait->in_memory && wait->shared && !wait->owner && find_mappers(search, thread);
}
