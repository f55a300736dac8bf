#include "sampler/proc/printing.h"

#include <fcntl.h>
#include <sys/inotify.h>

#include "sampler/proc/descriptor.h"

enum {
	MAX_DESCRIPTORS = 64
};

struct printing {
	int fd_plus_one;
	bool had_events;
	struct stat files[2]; // stdout and stderr
};

static void printing_fini(void *state)
{
	int fd = ((struct printing *)state)->fd_plus_one - 1;
	fd_drop(&fd);
}

static struct printing *printing_of(const struct targets *targets)
{
	static const struct part part = { sizeof(struct printing), printing_fini };
	return targets_part(targets, &part);
}

static bool add_watch(int inotify, int pid, int fd)
{
	char path[48];
	format_array(path, "/proc/%d/fd/%d", pid, fd);
	return inotify_add_watch(inotify, path, IN_MODIFY) >= 0;
}

// Equal events are merged, so there are few.
static bool take_events(int inotify)
{
	char events[4096];
	return read(inotify, events, sizeof(events)) > 0;
}

// A kernel may take the watch, and then say nothing.
static bool tells_of_pipes(int inotify)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return false;
	scoped_fd reader __attribute__((unused)) = ends[0], writer = ends[1];
	return add_watch(inotify, getpid(), writer) && write(writer, "", 1) == 1 &&
	       take_events(inotify);
}

void printing_watch(struct targets *targets, int pid)
{
	struct stat *files = printing_of(targets)->files;
	descriptor_stat(pid, STDOUT_FILENO, &files[0]);
	descriptor_stat(pid, STDERR_FILENO, &files[1]);
	scoped_fd inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	if (inotify < 0 || !tells_of_pipes(inotify))
		return;
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
		// A terminal has other names, and the whole machine writes to /dev/null.
		mode_t mode = files[fd - STDOUT_FILENO].st_mode;
		if (!(S_ISFIFO(mode) || S_ISREG(mode)) || !add_watch(inotify, pid, fd))
			return;
	}
	printing_of(targets)->fd_plus_one = fd_take(&inotify) + 1;
}

static bool is_other_file(const struct printing *printing, const struct stat *st)
{
	for (size_t i = 0; i < ARRAY_SIZE(printing->files); i++)
		if (st->st_dev == printing->files[i].st_dev &&
		    st->st_ino == printing->files[i].st_ino)
			return false;
	return S_ISREG(st->st_mode);
}

// The sum of its positions in the other files that it has open for writing.
static int64_t bytes_in_other_files(const struct process *process)
{
	scoped_vec struct ids fds = { 0 };
	scoped_text info = { 0 };
	int tid = process->live_tid;
	int64_t bytes = 0;
	procfs_list(&fds, "%d/fd", tid);
	for (size_t i = 0; i < MIN(fds.len, MAX_DESCRIPTORS); i++) {
		struct stat st;
		if (descriptor_stat(tid, fds.at[i], &st) &&
		    is_other_file(printing_of(process->targets), &st) &&
		    procfs_read(&info, "%d/fdinfo/%d", tid, fds.at[i]) &&
		    (procfs_number(info.at, "flags:", 8) & O_ACCMODE) != O_RDONLY)
			bytes += procfs_number(info.at, "pos:", 10);
	}
	return bytes;
}

bool printing_may_be_by(const struct process *process, int64_t written_bytes)
{
	static const struct part part = { .size = sizeof(int64_t) };
	if (printing_of(process->targets)->fd_plus_one)
		return true;
	int64_t *rest = process_part(process, &part), before = *rest;
	int64_t now = written_bytes - bytes_in_other_files(process);
	// If it has written meanwhile, the two do not match, and it will be asked again.
	scoped_text io = { 0 };
	if (procfs_read(&io, "%d/io", process->live_tid) &&
	    procfs_number(io.at, "wchar:", 10) != written_bytes)
		return false;
	*rest = now;
	return now != before;
}

bool printing_is_possible(struct targets *targets)
{
	struct printing *printing = printing_of(targets);
	bool had_events = printing->had_events;
	printing->had_events = !printing->fd_plus_one || take_events(printing->fd_plus_one - 1);
	return had_events || printing->had_events;
}
