#include "sampler/proc/descriptor.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

bool path_stat(const char *path, struct stat *st)
{
	struct statx info;
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &info) < 0)
		return false;
	*st = (struct stat){
		.st_mode = info.stx_mode,
		.st_ino = info.stx_ino,
		.st_uid = info.stx_uid,
		.st_dev = makedev(info.stx_dev_major, info.stx_dev_minor),
		.st_rdev = makedev(info.stx_rdev_major, info.stx_rdev_minor),
	};
	return true;
}

bool descriptor_stat(int tid, int fd, struct stat *st)
{
	char path[48];
	format_array(path, "/proc/%d/fd/%d", tid, fd);
	return path_stat(path, st);
}

static enum descriptor_kind kind_of(const struct stat *st, const char *link)
{
	unsigned device = major(st->st_rdev);
	if (S_ISFIFO(st->st_mode))
		return link[0] == '/' ? DESCRIPTOR_FIFO : DESCRIPTOR_PIPE;
	if (S_ISSOCK(st->st_mode))
		return DESCRIPTOR_SOCKET;
	if (S_ISCHR(st->st_mode) &&
	    (device == 4 || device == 5 || (device >= 136 && device <= 143)))
		return DESCRIPTOR_TERMINAL;
	if (same_string(link, "anon_inode:[pidfd]") || starts_with(link, "pidfd:"))
		return DESCRIPTOR_PROCESS;
	if (same_string(link, "anon_inode:[eventfd]") ||
	    same_string(link, "anon_inode:[timerfd]") || same_string(link, "anon_inode:[signalfd]"))
		return DESCRIPTOR_WAKE_UP;
	return link[0] == '/' ? DESCRIPTOR_FILE : DESCRIPTOR_OTHER;
}

bool descriptor_identify(int tid, int fd, struct descriptor *out)
{
	struct stat st;
	if (!procfs_link(out->link, sizeof(out->link), "%d/fd/%d", tid, fd) ||
	    !descriptor_stat(tid, fd, &st))
		return false;
	out->kind = kind_of(&st, out->link);
	out->device = st.st_dev;
	out->inode = st.st_ino;
	return true;
}

bool descriptor_read(int tid, int fd, struct descriptor *out)
{
	scoped_text info = { 0 };
	if (!descriptor_identify(tid, fd, out) || !procfs_read(&info, "%d/fdinfo/%d", tid, fd))
		return false;
	int64_t flags = procfs_number(info.at, "flags:", 8);
	out->readable = (flags & O_ACCMODE) != O_WRONLY && !(flags & O_PATH);
	out->writable = (flags & O_ACCMODE) != O_RDONLY;
	out->nonblocking = flags & O_NONBLOCK;
	out->holds_lock = procfs_field(info.at, "lock:");
	return true;
}

int descriptor_pid(int tid, int fd)
{
	scoped_text info = { 0 };
	return procfs_read(&info, "%d/fdinfo/%d", tid, fd) ? (int)procfs_number(info.at, "Pid:", 10)
							   : -1;
}

bool descriptor_list_epoll(int tid, int fd, struct ids *fds)
{
	scoped_text info = { 0 };
	if (!procfs_read(&info, "%d/fdinfo/%d", tid, fd))
		return false;
	for (char *next = info.at; (next = (char *)procfs_field(next, "tfd:"));)
		vec_push(fds, (int)strtol(next, &next, 10));
	return true;
}
