#include "sampler/proc/file_locks.h"

#include <fcntl.h>
#include <sys/file.h>

#include "sampler/proc/descriptor.h"
#include "sampler/proc/open_files.h"
#include "sampler/proc/unseen.h"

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
void find_file_lock(struct search *search, struct thread *thread)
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
	wait->certainty = add_unseen_holders(search, thread, wait->inode);
}
