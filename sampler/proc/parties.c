#include "sampler/proc/parties.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "sampler/collect/waits.h"
#include "sampler/proc/descriptor.h"
#include "sampler/proc/open_files.h"
#include "sampler/proc/sockets.h"
#include "sampler/proc/unseen.h"

enum {
	MAX_POLLED_PIPES = 4
};

static void find_children(struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	struct process *process = thread->process;
	const uint64_t *args = thread->seen.call.args;
	int wanted = thread->seen.call.number == SYS_wait4			  ? (int)args[0]
		     : thread->seen.call.number == SYS_waitid && args[0] == P_PID ? (int)args[1]
										  : 0;
	scoped_vec struct ids children = { 0 };
	procfs_children(process->pid, wait->kind == &wait_vfork ? thread->tid : 0, &children);
	// If any child will do, another thread could yet make one.
	wait->certainty = wanted > 0 || wait->kind == &wait_vfork || process->threads.len == 1
				  ? CERTAINTY_PROVED
				  : CERTAINTY_LIKELY;
	vec_each(child, &children) {
		struct task_stat stat;
		if (wanted > 0 && (process->in_pid_namespace ? procfs_namespace_id(*child, *child)
							     : *child) != wanted)
			continue;
		if (wait->kind != &wait_vfork ||
		    (process_stat_read(*child, &stat) && stat.has_not_execed))
			wait_add_holder(wait, (struct holder){ *child, .tid = 0 });
	}
}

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

static void find_other_end(struct search *search, struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	bool is_pipe = wait->kind != &wait_socket_read && wait->kind != &wait_socket_write;
	bool reading = wait->kind != &wait_pipe_write && wait->kind != &wait_socket_write;
	uint64_t inode =
		is_pipe ? wait->inode : socket_peer(search, thread->tid, wait->inode, reading);
	if (!inode)
		return;
	const struct open_files *files = open_files_of(search, thread->process->targets);
	size_t next, end = open_files_find(files, inode, &next);
	for (; next < end; next++) {
		struct open_file file = files->entries.at[next];
		struct descriptor other;
		if (file.device == wait->device &&
		    (!is_pipe || (descriptor_read(file.tid, file.fd, &other) &&
				  (reading ? other.writable : other.readable))))
			wait_add_holder(wait, (struct holder){ file.pid, .tid = 0 });
	}
	wait->leaked = is_pipe && reading && !wait->is_named && search->everyone &&
		       is_held_by_orphans(thread);
	// A socket may have a timeout that /proc does not show.
	bool knows_all = add_unseen_holders(search, thread, inode);
	wait->certainty =
		knows_all && is_pipe && !wait->is_named ? CERTAINTY_PROVED : CERTAINTY_LIKELY;
}

// As where a parent collects a child's stdout and stderr. Any writer of any of them ends the wait.
static void find_writers_of_polled(struct search *search, struct thread *thread)
{
	scoped_vec struct ids fds = { 0 };
	struct descriptor end;
	if (!thread_list_polled(thread, &fds) || fds.len > MAX_POLLED_PIPES)
		return;
	// Line editors wait in select or poll, on the terminal alone.
	thread->seen.wait.on_terminal = fds.len == 1 && thread->seen.wait.timeout_ns == FOREVER &&
					thread->seen.is_main &&
					descriptor_identify(thread->tid, fds.at[0], &end) &&
					end.kind == DESCRIPTOR_TERMINAL;
	vec_each(fd, &fds)
		if (!descriptor_read(thread->tid, *fd, &end) || end.kind != DESCRIPTOR_PIPE ||
		    end.writable)
			return;
	vec_each(fd, &fds)
		if (wait_use_descriptor(thread, *fd, &end))
			find_other_end(search, thread);
}

struct file_lock {
	bool is_flock, is_posix, exclusive;
	uint64_t first, last;
	int creator;
};

static struct file_lock wanted_lock(struct thread *thread)
{
	const uint64_t *args = thread->seen.call.args;
	struct file_lock lock = { .is_flock = thread->seen.call.number == SYS_flock,
				  .exclusive = args[1] & LOCK_EX,
				  .last = UINT64_MAX };
	struct flock range;
	if (lock.is_flock || !process_read(thread->process, args[2], &range, sizeof(range)))
		return lock;
	lock.is_posix = (int)args[1] == F_SETLKW;
	lock.exclusive = range.l_type == F_WRLCK;
	if (range.l_whence == SEEK_SET && range.l_len >= 0) {
		lock.first = (uint64_t)range.l_start;
		lock.last = range.l_len ? lock.first + (uint64_t)range.l_len - 1 : UINT64_MAX;
	}
	return lock;
}

// "1: FLOCK  ADVISORY  WRITE 4242 fd:01:131 0 EOF"
static bool parse_lock(const char *line, struct file_lock *lock)
{
	char copy[160], *fields[8], *rest;
	format_array(copy, "%.*s", (int)strcspn(line, "\n"), line);
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (!(fields[i] = strtok_r(i ? NULL : copy, " ", &rest)))
			return false;
	*lock = (struct file_lock){
		.is_flock = same_string(fields[1], "FLOCK"),
		.is_posix = same_string(fields[1], "POSIX"),
		.exclusive = same_string(fields[3], "WRITE"),
		.creator = (int)strtol(fields[4], NULL, 10),
		.first = strtoull(fields[6], NULL, 10),
		.last = same_string(fields[7], "EOF") ? UINT64_MAX : strtoull(fields[7], NULL, 10),
	};
	return lock->is_flock || lock->is_posix || same_string(fields[1], "OFDLCK");
}

// /proc/locks names the process that took a lock, which may be long dead. Whoever has the
// descriptor holds it.
static void find_file_lock(struct search *search, struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	struct file_lock wanted = wanted_lock(thread), held;
	const struct open_files *files = open_files_of(search, thread->process->targets);
	scoped_text info = { 0 };
	bool inherited = true;
	size_t next, end = open_files_find(files, wait->inode, &next);
	for (; next < end; next++) {
		struct open_file file = files->entries.at[next];
		if (file.device != wait->device ||
		    !procfs_read(&info, "%d/fdinfo/%d", file.tid, file.fd))
			continue;
		bool own_process = file.pid == thread->process->pid;
		for (const char *line = info.at; (line = procfs_field(line, "lock:"));) {
			if (!parse_lock(line, &held) || held.is_flock != wanted.is_flock ||
			    !(held.exclusive || wanted.exclusive) || held.first > wanted.last ||
			    wanted.first > held.last ||
			    (own_process && held.is_posix && wanted.is_posix) ||
			    (own_process && file.fd == wait->fd &&
			     held.is_posix == wanted.is_posix))
				continue;
			wait_add_holder(wait, (struct holder){ file.pid, .tid = 0 });
			// `flock 9` in a shell also exits, but leaves the lock with an older
			// process.
			struct task_stat creator;
			inherited &= held.creator > 0 && file.pid > held.creator &&
				     (!process_stat_read(held.creator, &creator) ||
				      task_is_dead(&creator));
			wait->owner = held.creator;
		}
	}
	wait->leaked = search->everyone && inherited && wait->holders.len;
	wait->certainty = add_unseen_holders(search, thread, wait->inode) ? CERTAINTY_PROVED
									  : CERTAINTY_LIKELY;
}

void find_parties(struct search *search, struct thread *thread)
{
	const struct wait_kind *kind = thread->seen.wait.kind;
	if (kind == &wait_child || kind == &wait_vfork)
		find_children(thread);
	else if (kind == &wait_file_lock)
		find_file_lock(search, thread);
	else if (kind->class == CLASS_DATA)
		find_other_end(search, thread);
	else if (kind == &wait_poll)
		find_writers_of_polled(search, thread);
}
