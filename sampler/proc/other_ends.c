#include "sampler/proc/other_ends.h"

#include "diagnose/thresholds.h"
#include "sampler/collect/waits.h"
#include "sampler/proc/descriptor.h"
#include "sampler/proc/open_files.h"
#include "sampler/proc/socket_timeout.h"
#include "sampler/proc/sockets.h"
#include "sampler/proc/unseen.h"

// These bound the cost, which is up to 50 us for a descriptor.
enum {
	MAX_PER_POLL = 64,
	MAX_PER_SEARCH = 1024, // but a main thread's are always looked at
};

// clang-format off
static const struct wait_kind empty_poll = { "poll", CLASS_WAKE, "polls", "an empty set of descriptors", .waker = WAKER_THREAD };
static const struct cause nothing_to_poll = { "empty-poll", "polls ", " with no timeout, so no event can come",
	"leave the loop when nothing is left to wait for, and see which descriptor was removed too early or never added" };
// clang-format on

// Every writer is younger than the reader, and was left behind by the child that it inherited from.
static bool is_held_by_orphans(const struct thread *thread)
{
	const struct process *reader = thread->process;
	int siblings_parent = reader->stat.parent_pid;
	bool parent_adopts = procfs_namespace_id(siblings_parent, siblings_parent) == 1 ||
			     siblings_parent == thread->process->targets->config->adopter_pid;
	vec_each(holder, &thread->seen.wait.holders) {
		struct task_stat writer;
		if (!process_stat_read(holder->pid, &writer) ||
		    writer.start_ns < reader->stat.start_ns ||
		    (writer.start_ns == reader->stat.start_ns && holder->pid < reader->pid) ||
		    procfs_descends_from(holder->pid, reader->pid) ||
		    (!parent_adopts && procfs_descends_from(holder->pid, siblings_parent)))
			return false;
	}
	return thread->seen.wait.holders.len > 0;
}

static void list_openers(struct search *search, const struct thread *thread,
			 const struct descriptor *own, uint64_t inode, bool reading,
			 struct holders *out)
{
	bool is_pipe = own->kind != DESCRIPTOR_SOCKET;
	const struct open_files *files = open_files_of(search, thread->process->targets);
	size_t next, end = open_files_find(files, inode, &next);
	for (; next < end; next++) {
		struct open_file file = files->entries.at[next];
		struct descriptor other;
		if (file.device != own->device ||
		    (is_pipe && !(descriptor_read(file.tid, file.fd, &other) &&
				  (reading ? other.writable : other.readable))))
			continue;
		if (!out->len || vec_last(out).pid != file.pid)
			vec_push(out, { .pid = file.pid });
		vec_last(out).fd = MAX(vec_last(out).fd, file.fd);
	}
}

// Returns the inode of the other end, or 0.
static uint64_t list_other_end(struct search *search, const struct thread *thread,
			       const struct descriptor *own, bool reading, struct holders *out)
{
	uint64_t inode = own->kind != DESCRIPTOR_SOCKET
				 ? own->inode
				 : socket_peer(search, thread->tid, own->inode, reading);
	if (inode)
		list_openers(search, thread, own, inode, reading, out);
	return inode;
}

// Returns how sure it is that there are no others.
static enum certainty add_holders(struct search *search, struct thread *thread,
				  const struct holders *holders, uint64_t inode)
{
	vec_each(holder, holders)
		wait_add_holder(&thread->seen.wait, *holder);
	return add_unseen_holders(search, thread, inode);
}

void find_other_end(struct search *search, struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	bool is_pipe = wait->kind != &wait_socket_read && wait->kind != &wait_socket_write;
	bool reading = wait->kind != &wait_pipe_write && wait->kind != &wait_socket_write;
	struct descriptor own;
	own.kind = is_pipe ? DESCRIPTOR_PIPE : DESCRIPTOR_SOCKET;
	own.device = wait->device;
	own.inode = wait->inode;
	scoped_vec struct holders holders = { 0 };
	uint64_t inode = list_other_end(search, thread, &own, reading, &holders);
	wait->peer_inode = is_pipe ? 0 : inode;
	inode = inode ?: socket_pending_at(search, thread->tid, own.inode);
	wait->is_unaccepted = inode && !is_pipe && !wait->peer_inode;
	wait->remark = wait->is_unaccepted ? "on a connection that has not been accepted" : NULL;
	if (wait->is_unaccepted)
		list_openers(search, thread, &own, inode, reading, &holders);
	if (!inode)
		return;
	wait->certainty = add_holders(search, thread, &holders, inode);
	wait->leaked = is_pipe && reading && !wait->is_named && search->everyone &&
		       is_held_by_orphans(thread);
	// A socket may have a timeout that psamp cannot read.
	if (wait->certainty == CERTAINTY_PROVED && (!is_pipe || wait->is_named))
		wait->certainty = CERTAINTY_LIKELY;
	wait->socket_times_out =
		!is_pipe && socket_timeout_ns(search, thread, reading) < LONG_TIMEOUT_NS;
	if (wait->socket_times_out)
		wait->certainty = CERTAINTY_POSSIBLE;
}

// What a poll is on.
struct poll_set {
	struct ids channels; // pipes and sockets
	struct ids awaited;  // processes, by pidfds
	bool has_socket, has_fifo, has_wake_up, has_other, listens, is_terminal, is_empty;
};

static void poll_set_fini(struct poll_set *set)
{
	vec_fini(&set->channels);
	vec_fini(&set->awaited);
}

static void add_to_set(struct search *search, const struct thread *thread, int fd,
		       struct poll_set *set)
{
	struct descriptor end;
	struct endpoints ends = { 0 };
	if (!descriptor_identify(thread->tid, fd, &end)) {
		set->has_other = true;
	} else if (end.kind == DESCRIPTOR_SOCKET) {
		socket_endpoints(search, thread, end.inode, &ends);
		set->listens |= ends.is_listening;
		set->has_socket = true;
		vec_push(&set->channels, fd);
	} else if (end.kind == DESCRIPTOR_PIPE || end.kind == DESCRIPTOR_FIFO) {
		set->has_fifo |= end.kind == DESCRIPTOR_FIFO;
		vec_push(&set->channels, fd);
	} else if (end.kind == DESCRIPTOR_PROCESS) {
		vec_push(&set->awaited, descriptor_pid(thread->tid, fd));
	} else {
		set->has_wake_up |= end.kind == DESCRIPTOR_WAKE_UP;
		set->has_other |= end.kind != DESCRIPTOR_WAKE_UP;
		set->is_terminal |= is_users_terminal(thread, &end);
	}
}

// A server opens its listening socket early, so the lowest descriptors say the most.
static void read_set(struct search *search, const struct thread *thread, struct poll_set *set)
{
	static const struct part part = { .size = sizeof(size_t) };
	size_t *spent = part_of(&search->parts, &part);
	scoped_vec struct ids fds = { 0 };
	set->has_other = (*spent > MAX_PER_SEARCH && !thread->seen.is_main) ||
			 !thread_list_polled(thread, &fds) || fds.len > MAX_PER_POLL;
	for (size_t i = 0; i < MIN(fds.len, MAX_PER_POLL) && !set->listens; i++, ++*spent)
		add_to_set(search, thread, fds.at[i], set);
	set->is_terminal &= fds.len == 1;
	set->is_empty = !fds.len && !set->has_other;
}

static enum certainty less_sure(enum certainty a, enum certainty b)
{
	return a == CERTAINTY_PROVED || b == CERTAINTY_POSSIBLE ? b : a;
}

// The first channel that has one becomes the wait's object. With `skips_own`, one whose other end
// is in this process alone is taken for a way to wake the thread.
static void add_ends(struct search *search, struct thread *thread, const struct poll_set *set,
		     bool skips_own)
{
	struct wait *wait = &thread->seen.wait;
	enum certainty certainty = skips_own ? CERTAINTY_POSSIBLE : CERTAINTY_PROVED;
	struct descriptor end;
	int first = -1;
	bool reads_pipes = !set->has_fifo && !set->awaited.len, leads_elsewhere = false;
	vec_each(fd, &set->channels) {
		scoped_vec struct holders holders = { 0 };
		if (!descriptor_read(thread->tid, *fd, &end))
			continue;
		bool reading = !end.writable || end.kind != DESCRIPTOR_PIPE;
		uint64_t inode = list_other_end(search, thread, &end, reading, &holders);
		leads_elsewhere |= !holders.len;
		if (!holders.len ||
		    (skips_own && holders.len == 1 && holders.at[0].pid == thread->process->pid) ||
		    !wait_use_descriptor(thread, *fd, &end))
			continue;
		first = first < 0 ? *fd : first;
		reads_pipes &= end.kind == DESCRIPTOR_PIPE && (reading || set->channels.len > 1);
		certainty = less_sure(certainty, add_holders(search, thread, &holders, inode));
	}
	vec_each(pid, &set->awaited) {
		leads_elsewhere |= *pid <= 0;
		wait_add_holder(wait, (struct holder){ .pid = *pid });
	}
	if (first >= 0)
		wait_use_descriptor(thread, first, &end);
	if (leads_elsewhere)
		wait->holders.len = 0;
	wait->certainty = certainty;
	wait->leaked = reads_pipes && search->everyone && is_held_by_orphans(thread);
}

static bool is_on_pipes_alone(const struct poll_set *set)
{
	return !set->has_socket && !set->has_fifo && !set->has_wake_up && !set->has_other;
}

void find_polled_ends(struct search *search, struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	scoped(poll_set_fini) struct poll_set set = { 0 };
	read_set(search, thread, &set);
	if (set.listens)
		wait->role = ROLE_SERVER;
	// Line editors wait in select or poll, on the terminal alone.
	wait->on_terminal = set.is_terminal && wait->timeout_ns == FOREVER && thread->seen.is_main;
	if (is_on_pipes_alone(&set))
		add_ends(search, thread, &set, false);
}

// Any handler ends a poll, and that is how many programs mean to learn of a signal.
static bool awaits_signals(const struct thread *thread)
{
	return thread->stat.caught_signals & (ORDER_SIGNALS | SIGNAL_BIT(SIGCHLD));
}

bool refine_poll(struct search *search, struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	if (wait->role || wait->cause)
		return false;
	bool wakes_itself = false;
	vec_each(holder, &wait->holders) {
		if (holder->tid) // a runtime's
			return false;
		wakes_itself |= holder->pid == thread->process->pid &&
				(thread->process->threads.len > 1 || awaits_signals(thread));
	}
	if (wait->holders.len && !wakes_itself) {
		if (wait->timeout_ns != FOREVER || awaits_signals(thread) || wait->runs_tasks)
			return false;
		wait->kind = wait->fd < 0 ? &wait_child : &wait_poll_on_pipes;
		wait->certainty = less_sure(wait->certainty, CERTAINTY_LIKELY);
		return true;
	}
	scoped(poll_set_fini) struct poll_set set = { 0 };
	read_set(search, thread, &set);
	if (set.has_other || set.listens)
		return false;
	// Another thread may be a worker that has not been given a connection yet.
	if (set.is_empty && thread->seen.is_main && wait->timeout_ns == FOREVER) {
		wait->kind = &empty_poll;
		wait->cause = &nothing_to_poll;
		wait->fd = -1;
		return true;
	}
	wait->holders.len = 0;
	add_ends(search, thread, &set, true);
	// An event loop's holder is a task.
	if (wait->runs_tasks && !wait->leaked)
		wait->holders.len = 0;
	return true;
}
