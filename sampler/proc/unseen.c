#include "sampler/proc/unseen.h"

#include "sampler/proc/descriptor.h"
#include "sampler/proc/open_files.h"
#include "sampler/proc/sockets.h"
#include "sampler/proc/threads.h"

static int64_t real_user(int pid)
{
	scoped_text status = { 0 };
	return procfs_read(&status, "%d/status", pid) ? procfs_number(status.at, "Uid:", 10) : -1;
}

// An orphan goes to one of its ancestors, so it then looks like a younger relative of its forebear.
// Only those of the same user are taken for such, or every service would be.
static bool may_descend_from(int pid, int forebear, int64_t forebear_start_ns, int64_t user)
{
	struct task_stat stat;
	for (; process_stat_read(pid, &stat) && stat.start_ns >= forebear_start_ns;
	     pid = stat.parent_pid) {
		if (stat.parent_pid == forebear && forebear != 1)
			return true;
		if (procfs_descends_from(forebear, stat.parent_pid))
			return real_user(pid) == user;
	}
	return false;
}

// The file was opened by the oldest process that has it, or by that one's parent.
static int find_opener(const struct open_files *files, const struct thread *thread, uint64_t inode)
{
	struct task_stat oldest = thread->process->stat, stat;
	size_t next, end = open_files_find(files, inode, &next);
	for (; next < end; next++)
		if (process_stat_read(files->entries.at[next].pid, &stat) &&
		    stat.start_ns < oldest.start_ns)
			oldest = stat;
	return oldest.parent_pid;
}

// Returns whether there is none. One of the watched tree is taken to have it.
static bool add_unreadable_heirs(const struct open_files *files, struct thread *thread,
				 uint64_t inode)
{
	int opener = find_opener(files, thread, inode);
	int64_t user = real_user(thread->process->pid);
	struct task_stat stat = { 0 };
	process_stat_read(opener, &stat);
	bool none = true;
	vec_each(pid, &files->unreadable) {
		const struct process *watched = targets_process(thread->process->targets, *pid);
		if (!may_descend_from(*pid, opener, stat.start_ns, user))
			continue;
		none = false;
		if (watched && !watched->is_bystander)
			wait_add_holder(&thread->seen.wait, (struct holder){ *pid, .tid = 0 });
	}
	struct stat st;
	return none && descriptor_stat(thread->tid, thread->seen.wait.fd, &st) &&
	       st.st_uid == geteuid();
}

// It has not if the other end of its socket is open, and only in strangers.
static bool may_have_it_from_us(struct search *search, const struct thread *thread,
				const struct open_file *receiver)
{
	const struct targets *targets = thread->process->targets;
	const struct open_files *files = open_files_of(search, targets);
	size_t next,
		end = open_files_find(
			files, socket_peer(search, receiver->tid, receiver->inode, false), &next);
	bool is_ours = next == end;
	for (; next < end; next++)
		is_ours |= targets_process(targets, files->entries.at[next].pid) ||
			   procfs_descends_from(thread->process->pid, files->entries.at[next].pid);
	return is_ours;
}

enum certainty add_unseen_holders(struct search *search, struct thread *thread, uint64_t inode)
{
	if (!search->everyone)
		return CERTAINTY_LIKELY;
	struct open_files *files = open_files_of(search, thread->process->targets);
	bool none = !files->unreadable.len || add_unreadable_heirs(files, thread, inode);
	bool is_counted = open_files_find_receivers(files), may_have_left = false;
	vec_each(receiver, &files->receivers) {
		none = false;
		if (targets_process(thread->process->targets, receiver->pid))
			wait_add_holder(&thread->seen.wait,
					(struct holder){ .pid = receiver->pid });
		else
			may_have_left |= may_have_it_from_us(search, thread, receiver);
	}
	// Where the kernel does not count them, a watched process that has a socket may have sent
	// it.
	vec_each(file, &files->entries)
		none &= is_counted || !file->is_socket ||
			!targets_process(thread->process->targets, file->pid);
	return may_have_left ? CERTAINTY_POSSIBLE : none ? CERTAINTY_PROVED : CERTAINTY_LIKELY;
}

struct sharing {
	struct thread *waiter;
	struct mapping memory;
	bool is_hidden; // some thread has the id, and its memory cannot be read
};

static void consider(struct sharing *sharing, int pid, int tid)
{
	scoped_text text = { 0 };
	scoped_vec struct mappings theirs = { 0 };
	struct task_stat stat;
	if (!task_stat_read(pid, tid, &stat) || task_is_dead(&stat) || stat.is_kernel_thread)
		return;
	if (procfs_read(&text, "%d/maps", tid) && text.len)
		maps_parse(text.at, &theirs);
	sharing->is_hidden |= !theirs.len;
	vec_each(mapping, &theirs)
		if (mapping->shared && mapping_same_file(mapping, &sharing->memory))
			wait_add_holder(&sharing->waiter->seen.wait,
					(struct holder){ pid, .tid = tid });
}

// "NSpid:" lists the ids from psamp's namespace inwards.
static bool is_nested(const char *status)
{
	char *ids = (char *)procfs_field(status, "NSpid:");
	return ids && strtol(ids, &ids, 10) && *ids != '\n';
}

static void consider_if_nested(struct sharing *sharing, int pid)
{
	scoped_text status = { 0 };
	scoped_vec struct ids tids = { 0 };
	if (procfs_read(&status, "%d/status", pid) && is_nested(status.at))
		procfs_threads(pid, &tids);
	vec_each(tid, &tids)
		if (procfs_namespace_id(pid, *tid) == sharing->waiter->seen.wait.owner)
			consider(sharing, pid, *tid);
}

static bool sees_every_process(void)
{
	enum {
		FIRST_PID_NAMESPACE = 0xeffffffcU
	};
	struct stat st;
	struct task_stat init;
	return stat("/proc/self/ns/pid", &st) == 0 && st.st_ino == FIRST_PID_NAMESPACE &&
	       process_stat_read(1, &init);
}

void find_sharers(struct search *search, struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	struct space *space = thread->process->view.space;
	space_refresh(space);
	const struct mapping *ours = maps_find(&space->mappings, wait->address);
	if (!ours)
		return;
	struct sharing sharing = { thread, .memory = *ours };
	scoped_text status = { 0 };
	scoped_vec struct ids pids = { 0 };
	if (ours->shared && procfs_read(&status, "%d/status", wait->owner) && !is_nested(status.at))
		consider(&sharing, (int)procfs_number(status.at, "Tgid:", 10), wait->owner);
	if (ours->shared && search->everyone)
		procfs_list(&pids, ".");
	vec_each(process, &thread->process->targets->processes)
		if (ours->shared && !search->everyone && (*process)->in_pid_namespace)
			vec_push(&pids, (*process)->pid);
	vec_each(pid, &pids)
		consider_if_nested(&sharing, *pid);
	// Memory with no name is shared only by fork, so not with a container beside psamp's own.
	bool sees_all =
		!ours->shared || (search->everyone &&
				  (same_string(ours->path, "/dev/zero") || sees_every_process()));
	if (wait->holders.len == 1 && sees_all && !sharing.is_hidden)
		wait->certainty = CERTAINTY_PROVED;
	if (!wait->holders.len && !sharing.is_hidden &&
	    !process_has_thread_now(thread->process, wait->owner))
		wait->owner_fate = OWNER_EXITED;
}
