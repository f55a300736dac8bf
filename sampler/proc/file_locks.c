#include "sampler/proc/file_locks.h"

#include <fcntl.h>
#include <sys/file.h>

#include "sampler/proc/descriptor.h"
#include "sampler/proc/open_files.h"
#include "sampler/proc/unseen.h"
#include "symbolize/runtimes/lock_attempts.h"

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

struct held_lock {
	struct file_lock lock;
	int pid, fd;
};

struct held_locks {
	struct held_lock *at;
	size_t len, cap;
};

// /proc/locks names the process that took a lock, which may be long dead. Whoever has the
// descriptor holds it.
static void list_locks(struct search *search, const struct targets *targets, uint64_t device,
		       uint64_t inode, struct held_locks *out)
{
	const struct open_files *files = open_files_of(search, targets);
	scoped_text info = { 0 };
	struct file_lock lock;
	size_t next, end = open_files_find(files, inode, &next);
	for (out->len = 0; next < end; next++) {
		struct open_file file = files->entries.at[next];
		if (file.device != device || !procfs_read(&info, "%d/fdinfo/%d", file.tid, file.fd))
			continue;
		for (const char *line = info.at; (line = procfs_field(line, "lock:"));)
			if (parse_lock(line, &lock))
				vec_push(out, { lock, file.pid, file.fd });
	}
}

static void set_holders(struct search *search, struct wait *wait, const struct held_locks *locks)
{
	wait->leaked = search->everyone && locks->len;
	vec_each(held, locks) {
		wait_add_holder(wait, (struct holder){ .pid = held->pid });
		// `flock 9` in a shell also exits, but leaves the lock with an older process.
		struct task_stat creator;
		wait->owner = held->lock.creator;
		wait->leaked &=
			wait->owner > 0 && held->pid > wait->owner &&
			(!process_stat_read(wait->owner, &creator) || task_is_dead(&creator));
	}
}

void find_file_lock(struct search *search, struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	struct file_lock wanted = wanted_lock(thread);
	scoped_vec struct held_locks all = { 0 };
	scoped_vec struct held_locks in_the_way = { 0 };
	list_locks(search, thread->process->targets, wait->device, wait->inode, &all);
	vec_each(held, &all) {
		const struct file_lock *lock = &held->lock;
		bool is_its_own = held->pid == thread->process->pid &&
				  lock->is_posix == wanted.is_posix &&
				  (lock->is_posix || held->fd == wait->fd);
		if (lock->is_flock == wanted.is_flock && (lock->exclusive || wanted.exclusive) &&
		    lock->first <= wanted.last && wanted.first <= lock->last && !is_its_own)
			vec_push(&in_the_way, *held);
	}
	set_holders(search, wait, &in_the_way);
	wait->certainty = add_unseen_holders(search, thread, wait->inode);
}

// One file that a sleeper may be after.
struct candidate {
	int fd; // or -1
	uint64_t device, inode;
	struct held_locks in_the_way;
	const struct byte_lock *bytes;
	bool is_foreign; // another process is in the way
};

static void candidate_fini(struct candidate *candidate)
{
	vec_fini(&candidate->in_the_way);
}

static bool has_locked(const struct held_locks *all, int pid, uint64_t byte)
{
	vec_each(held, all)
		if (held->pid == pid && held->lock.exclusive && held->lock.first <= byte &&
		    byte <= held->lock.last)
			return true;
	return false;
}

// The kernel has one owner for all of a process's POSIX locks, so its own may be the waiter's. They
// count only if nobody else is in the way.
static void match_bytes(const struct lock_attempt *attempt, int pid, const struct held_locks *all,
			struct candidate *file)
{
	for (int own = 0; own <= 1; own++) {
		for (size_t i = 0; i < attempt->byte_lock_count && !file->in_the_way.len; i++) {
			const struct byte_lock *bytes = file->bytes = &attempt->bytes[i];
			vec_each(held, all)
				if ((held->pid == pid) == own && held->lock.first >= bytes->first &&
				    held->lock.first <= bytes->last &&
				    (held->lock.exclusive || bytes->minds_readers) &&
				    (!bytes->after || has_locked(all, pid, bytes->after)))
					vec_push(&file->in_the_way, *held);
		}
	}
}

// A descriptor that has its lock is not the one that is being tried.
static void match_whole(int pid, const struct held_locks *all, struct candidate *file)
{
	vec_each(held, all) {
		if (held->pid == pid && held->fd == file->fd) {
			file->in_the_way.len = 0;
			return;
		}
		if (held->lock.first == 0 && !(held->pid == pid && held->lock.is_posix))
			vec_push(&file->in_the_way, *held);
	}
}

// Makes it the best so far if it is locked, and by another process if the best is.
static void consider(struct search *search, const struct thread *thread,
		     const struct lock_attempt *attempt, struct candidate file,
		     struct candidate *best)
{
	int pid = thread->process->pid;
	scoped_vec struct held_locks all = { 0 };
	list_locks(search, thread->process->targets, file.device, file.inode, &all);
	if (attempt->bytes)
		match_bytes(attempt, pid, &all, &file);
	else
		match_whole(pid, &all, &file);
	vec_each(held, &file.in_the_way)
		file.is_foreign |= held->pid != pid;
	bool is_better = file.in_the_way.len && (!best->in_the_way.len || file.is_foreign);
	candidate_fini(is_better ? best : &file);
	if (is_better)
		*best = file;
}

static void find_wanted_file(struct search *search, const struct thread *thread,
			     const struct lock_attempt *attempt, struct candidate *best)
{
	struct stat st;
	if (attempt->path.len) {
		scoped_free char *path =
			must_format("/proc/%d/%s/%s", thread->tid,
				    attempt->path.at[0] == '/' ? "root" : "cwd", attempt->path.at);
		if (path_stat(path, &st))
			consider(search, thread, attempt,
				 (struct candidate){ -1, st.st_dev, .inode = st.st_ino }, best);
		return;
	}
	scoped_vec struct ids fds = { 0 };
	procfs_list(&fds, "%d/fd", thread->tid);
	vec_each(fd, &fds)
		if (!best->is_foreign && *fd > STDERR_FILENO &&
		    descriptor_stat(thread->tid, *fd, &st) && S_ISREG(st.st_mode))
			consider(search, thread, attempt,
				 (struct candidate){ *fd, st.st_dev, .inode = st.st_ino }, best);
}

bool find_polled_file_lock(struct search *search, struct thread *thread)
{
	// clang-format off
	static const struct cause taken_twice = { "lock-taken-twice", "wants the lock on ", ", which its own process holds through another descriptor",
		"use one lock object for the file, or release the first before taking the second" };
	// clang-format on
	struct wait *wait = &thread->seen.wait;
	const struct lock_attempt *attempt = lock_attempt_take(&thread->seen);
	scoped(candidate_fini) struct candidate file = { 0 };
	if (attempt)
		find_wanted_file(search, thread, attempt, &file);
	struct descriptor descriptor;
	if (!file.in_the_way.len ||
	    (file.fd >= 0 && !descriptor_identify(thread->tid, file.fd, &descriptor)))
		return false;
	wait_set_name(wait, file.fd >= 0 ? descriptor.link : attempt->path.at);
	const char *suffix = file.bytes ? file.bytes->suffix : NULL;
	if (suffix && ends_with(wait->name, suffix))
		wait->name[strlen(wait->name) - strlen(suffix)] = '\0';
	wait->kind = &wait_file_lock;
	wait->is_polled = true;
	wait->device = file.device;
	wait->inode = file.inode;
	wait->certainty = CERTAINTY_LIKELY;
	set_holders(search, wait, &file.in_the_way);
	wait->holders_are_suspects = !file.is_foreign;
	wait->cause = file.is_foreign ? NULL : attempt->own_cause ?: &taken_twice;
	return true;
}
