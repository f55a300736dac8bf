#include "sampler/collect/holders.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "sampler/proc/descriptor.h"
#include "sampler/proc/process_source.h"
#include "symbolize/runtimes/frames.h"
#include "symbolize/runtimes/futex.h"
#include "symbolize/runtimes/python/waits.h"

#define FIRST_SEARCH_NS (200 * MILLISECOND)
#define LONGEST_SEARCH_GAP_NS (30 * SECOND)
enum {
	MAX_ANCESTORS = 64,
	MALLOC_FRAMES = 12,
	MAX_POLLED_PIPES = 4
};

static struct process *watched(struct holder_search *search, int pid)
{
	struct process *process = targets_process(search->targets, pid);
	if (!process || process->ended)
		process = search->outside ? search->watch(search->context, pid) : NULL;
	return process;
}

static void add_holder(struct holder_search *search, struct wait *wait, int pid, int tid)
{
	vec_each(holder, &wait->holders)
		if (holder->pid == pid && holder->tid == tid)
			return;
	watched(search, pid);
	vec_push(&wait->holders, { pid, tid });
}

static bool shares_memory(struct process *process, uint64_t address, int other_tid)
{
	space_refresh(process->space);
	const struct mapping *ours = maps_find(&process->space->mappings, address);
	scoped_text text = { 0 };
	scoped_vec struct mappings theirs = { 0 };
	if (!ours || !ours->shared || !procfs_read(&text, "%d/maps", other_tid))
		return false;
	maps_parse(text.at, &theirs);
	vec_each(mapping, &theirs)
		if (mapping->shared && mapping_same_file(mapping, ours))
			return true;
	return false;
}

// The owner of a process-shared lock may be anywhere. Its id counts in its own pid namespace.
static void find_owner_elsewhere(struct holder_search *search, struct thread *thread)
{
	struct wait *wait = &thread->wait;
	struct process *process = thread->process;
	vec_each(other, &search->targets->processes) {
		const struct thread *owner = process_thread_by_own_id(*other, wait->owner);
		if (owner && (*other)->in_pid_namespace == process->in_pid_namespace &&
		    shares_memory(process, wait->address, owner->tid)) {
			add_holder(search, wait, owner->process->pid, owner->tid);
			return;
		}
	}
	scoped_text status = { 0 };
	if (process->in_pid_namespace)
		return;
	if (!procfs_read(&status, "%d/status", wait->owner) ||
	    starts_with(procfs_field(status.at, "State:") ?: "", "Z")) {
		// It could also be alive in a container that shares the memory.
		wait->owner_gone = true;
		wait->certainty = CERTAINTY_LIKELY;
	} else if (shares_memory(process, wait->address, wait->owner)) {
		add_holder(search, wait, (int)procfs_number(status.at, "Tgid:", 10), wait->owner);
	}
}

static void find_owner(struct holder_search *search, struct thread *thread, bool due)
{
	struct wait *wait = &thread->wait;
	int owner = wait->owner;
	bool was_elsewhere = wait->owner_gone ||
			     (wait->holders.len && wait->holders.at[0].pid != thread->process->pid);
	uint32_t word = 0;
	if (!due && was_elsewhere &&
	    process_read(thread->process, wait->owner_address, &word, sizeof(word)) &&
	    (int)word == owner)
		return;
	futex_read_owner(thread);
	owner = wait->owner;
	if (!owner || wait->holders.len || wait->kind == WAIT_JOIN || !(due || was_elsewhere) ||
	    process_has_thread_now(thread->process, owner))
		return;
	// It may have unlocked and exited just now. If its id is still there afterwards, it did
	// not.
	futex_read_owner(thread);
	if (wait->owner == owner && wait->shared)
		find_owner_elsewhere(search, thread);
	else
		wait->owner_gone = wait->owner == owner;
}

// The frame of the function whose single run the thread waits for, or -1.
static int initialiser_depth(const struct thread *thread)
{
	if (thread->wait.kind == WAIT_ONCE)
		return MAX(frames_find(thread, 0, 4, "4Once"),
			   MAX(frames_find(thread, 0, 4, "pthread_once"), 0));
	int acquire = frames_find(thread, 0, 4, "__cxa_guard_acquire");
	return acquire >= 0 ? acquire + 1 : 2;
}

static bool runs_initialiser(const struct thread *other, const struct thread *waiter)
{
	size_t depth = (size_t)initialiser_depth(waiter);
	bool waits_too = other->wait.kind == waiter->wait.kind &&
			 other->wait.address == waiter->wait.address;
	if (depth >= waiter->backtrace.frames.len)
		return false;
	size_t first =
		waits_too || (other->wait.kind == WAIT_ONCE && waiter->wait.kind == WAIT_ONCE)
			? (size_t)initialiser_depth(other) + 1
			: 0;
	for (size_t i = first; i < other->backtrace.frames.len; i++)
		if (frames_share_function(other->backtrace.frames.at[i],
					  waiter->backtrace.frames.at[depth]))
			return true;
	return false;
}

// Inside the allocator; for a waiter, in the code that a signal interrupted.
static bool is_inside_malloc(const struct thread *other, const struct thread *waiter)
{
	bool waits_too = other->wait.kind == waiter->wait.kind &&
			 other->wait.address == waiter->wait.address;
	int signal = frames_find_signal(other);
	if (waits_too && signal < 0)
		return false;
	size_t from = waits_too ? (size_t)signal : 0;
	if (frames_find(other, from, from + MALLOC_FRAMES, "alloc") >= 0 ||
	    frames_find(other, from, from + MALLOC_FRAMES, "_int_free") >= 0)
		return true;
	// With no names, the handler and the interrupted code being in the same library must do.
	const struct frame *frames = other->backtrace.frames.at;
	return waits_too && from + 1 < other->backtrace.frames.len &&
	       frames[from + 1].module == frames[0].module;
}

// For locks that record no owner: the one thread whose stack shows it inside.
static void infer_holder(struct thread *thread,
			 bool (*is_inside)(const struct thread *, const struct thread *))
{
	struct wait *wait = &thread->wait;
	wait->holders.len = 0;
	wait->certainty = CERTAINTY_LIKELY;
	vec_each(other, &thread->process->threads)
		if (!(*other)->ended && is_inside(*other, thread))
			vec_push(&wait->holders, { thread->process->pid, (*other)->tid });
}

static void find_children(struct holder_search *search, struct thread *thread)
{
	struct wait *wait = &thread->wait;
	struct process *process = thread->process;
	const uint64_t *args = thread->call.args;
	int wanted = thread->call.number == SYS_wait4			     ? (int)args[0]
		     : thread->call.number == SYS_waitid && args[0] == P_PID ? (int)args[1]
									     : 0;
	scoped_vec struct ids children = { 0 };
	procfs_children(process->pid, wait->kind == WAIT_VFORK ? thread->tid : 0, &children);
	// If any child will do, another thread could yet make one.
	wait->certainty = wanted > 0 || wait->kind == WAIT_VFORK || process->threads.len == 1
				  ? CERTAINTY_PROVED
				  : CERTAINTY_LIKELY;
	vec_each(child, &children) {
		struct task_stat stat;
		if (wanted > 0 && (process->in_pid_namespace ? procfs_namespace_id(*child, *child)
							     : *child) != wanted)
			continue;
		if (wait->kind != WAIT_VFORK ||
		    (process_stat_read(*child, &stat) && stat.has_not_execed))
			add_holder(search, wait, *child, 0);
	}
}

static bool descends_from(int pid, int ancestor)
{
	struct task_stat stat;
	for (int depth = 0;
	     depth < MAX_ANCESTORS && pid != ancestor && process_stat_read(pid, &stat); depth++)
		pid = stat.parent_pid;
	return pid == ancestor;
}

// A process that psamp may not read could hold the other end, if it could have inherited it.
static bool has_hidden_relatives(const struct holder_search *search, const struct thread *thread)
{
	struct stat st;
	vec_each(pid, &search->files.unreadable) {
		if (descends_from(*pid, thread->process->pid))
			return true;
		vec_each(holder, &thread->wait.holders)
			if (descends_from(*pid, holder->pid))
				return true;
	}
	bool made_by_another_user =
		descriptor_stat(thread->tid, thread->wait.fd, &st) && st.st_uid != geteuid();
	return !search->outside || (search->files.unreadable.len && made_by_another_user);
}

// Every writer is younger than the reader, and was left behind by the child that it inherited from.
static bool is_held_by_orphans(const struct holder_search *search, const struct thread *thread)
{
	const struct process *reader = thread->process;
	int siblings_parent = reader->stat.parent_pid;
	bool parent_adopts = procfs_namespace_id(siblings_parent, siblings_parent) == 1 ||
			     siblings_parent == search->targets->config->adopter_pid;
	vec_each(holder, &thread->wait.holders) {
		const struct process *writer = targets_process(search->targets, holder->pid);
		if (!writer || writer->stat.start_ns < reader->stat.start_ns ||
		    (writer->stat.start_ns == reader->stat.start_ns && writer->pid < reader->pid) ||
		    descends_from(writer->pid, reader->pid) ||
		    (!parent_adopts && descends_from(writer->pid, siblings_parent)))
			return false;
	}
	return thread->wait.holders.len > 0;
}

static void find_other_end(struct holder_search *search, struct thread *thread)
{
	struct wait *wait = &thread->wait;
	bool is_pipe = wait->kind != WAIT_SOCKET_READ && wait->kind != WAIT_SOCKET_WRITE;
	bool reading = wait->kind != WAIT_PIPE_WRITE && wait->kind != WAIT_SOCKET_WRITE;
	uint64_t inode = is_pipe ? wait->inode
				 : socket_peer(&search->sockets, thread->tid, wait->inode, reading);
	if (!inode)
		return;
	open_files_build(&search->files, search->targets, search->outside);
	size_t next, end = open_files_find(&search->files, inode, &next);
	for (; next < end; next++) {
		struct open_file file = search->files.entries.at[next];
		struct descriptor other;
		if (file.device == wait->device &&
		    (!is_pipe || (descriptor_read(file.tid, file.fd, &other) &&
				  (reading ? other.writable : other.readable))))
			add_holder(search, wait, file.pid, 0);
	}
	// A socket may have a timeout that /proc does not show.
	wait->certainty = is_pipe && !wait->is_named && !has_hidden_relatives(search, thread)
				  ? CERTAINTY_PROVED
				  : CERTAINTY_LIKELY;
	wait->leaked = is_pipe && reading && !wait->is_named && search->outside &&
		       is_held_by_orphans(search, thread);
}

// As where a parent collects a child's stdout and stderr. Any writer of any of them ends the wait.
static void find_writers_of_polled(struct holder_search *search, struct thread *thread)
{
	scoped_vec struct ids fds = { 0 };
	struct descriptor end;
	if (!descriptor_list_polled(thread, &fds) || fds.len > MAX_POLLED_PIPES)
		return;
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
	const uint64_t *args = thread->call.args;
	struct file_lock lock = { .is_flock = thread->call.number == SYS_flock,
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
static void find_file_lock(struct holder_search *search, struct thread *thread)
{
	struct wait *wait = &thread->wait;
	struct file_lock wanted = wanted_lock(thread), held;
	open_files_build(&search->files, search->targets, search->outside);
	scoped_text info = { 0 };
	bool inherited = true;
	size_t next, end = open_files_find(&search->files, wait->inode, &next);
	for (; next < end; next++) {
		struct open_file file = search->files.entries.at[next];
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
			add_holder(search, wait, file.pid, 0);
			// `flock 9` in a shell also exits, but leaves the lock with an older
			// process.
			struct task_stat creator;
			inherited &= held.creator > 0 && file.pid > held.creator &&
				     (!process_stat_read(held.creator, &creator) ||
				      task_is_dead(&creator));
			wait->owner = held.creator;
		}
	}
	wait->certainty = search->outside && !has_hidden_relatives(search, thread)
				  ? CERTAINTY_PROVED
				  : CERTAINTY_LIKELY;
	wait->leaked = search->outside && inherited && wait->holders.len;
}

static void search_for(struct holder_search *search, struct thread *thread)
{
	struct wait *wait = &thread->wait;
	int64_t now = search->targets->current.ns, age_ns = now - thread->seen_ns;
	bool due = search->all || (age_ns >= FIRST_SEARCH_NS && now >= wait->next_search_ns);
	if (due)
		wait->next_search_ns = now + MIN(age_ns, LONGEST_SEARCH_GAP_NS);
	if (python_wait_read_holder(thread))
		return;
	if (wait->owner_address) {
		// A lock changes hands only if something runs.
		if (due || wait->shared || thread->process->progress.ran)
			find_owner(search, thread, due);
		return;
	}
	if (!due)
		return;
	wait->holders.len = 0;
	if (wait->kind == WAIT_ONCE || wait->kind == WAIT_STATIC_GUARD)
		infer_holder(thread, runs_initialiser);
	else if (wait->kind == WAIT_MALLOC_LOCK)
		infer_holder(thread, is_inside_malloc);
	else if (wait->kind == WAIT_CHILD || wait->kind == WAIT_VFORK)
		find_children(search, thread);
	else if (wait->kind == WAIT_FILE_LOCK)
		find_file_lock(search, thread);
	else if (wait_class(wait) == CLASS_DATA)
		find_other_end(search, thread);
	else if (wait->kind == WAIT_POLL)
		find_writers_of_polled(search, thread);
}

static void search_process(struct holder_search *search, struct process *process)
{
	vec_each(thread, &process->threads) {
		if ((*thread)->wait.kind == WAIT_NONE || (*thread)->ended)
			continue;
		search_for(search, *thread);
		vec_each(holder, &(*thread)->wait.holders) {
			struct process *other = targets_process(search->targets, holder->pid);
			if (other)
				other->wanted = true;
		}
	}
}

void holders_search(struct holder_search *search)
{
	struct targets *targets = search->targets;
	vec_each(process, &targets->processes)
		(*process)->wanted = !(*process)->is_bystander;
	// A bystander comes after whoever first wanted it.
	for (size_t i = 0; i < targets->processes.len; i++)
		if (targets->processes.at[i]->wanted && !targets->processes.at[i]->ended)
			search_process(search, targets->processes.at[i]);
	open_files_fini(&search->files);
	socket_tables_fini(&search->sockets);
}
