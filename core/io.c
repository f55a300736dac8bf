#include "core/io.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "core/fd_budget.h"

bool write_all(int fd, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t wrote = write(fd, (const char *)bytes + done, size - done);
		if (wrote >= 0)
			done += (size_t)wrote;
		else if (errno == EAGAIN) // the target may make a shared stderr non-blocking
			poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
		else if (errno != EINTR)
			return false;
	}
	return true;
}

bool write_at(int fd, const void *bytes, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t wrote =
			pwrite(fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
		if (wrote < 0)
			return false;
		done += (size_t)wrote;
	}
	return true;
}

size_t read_at(int fd, void *bytes, size_t size, uint64_t offset)
{
	size_t done = 0;
	while (done < size) {
		ssize_t got = pread(fd, (char *)bytes + done, size - done, (off_t)(offset + done));
		if (got <= 0)
			break;
		done += (size_t)got;
	}
	return done;
}

bool read_rest(int fd, struct text *out, size_t limit)
{
	while (limit) {
		size_t want = MIN(limit, MAX(out->len, 4 * KIB));
		ssize_t got = read(fd, text_room(out, want), want);
		text_commit(out, (size_t)MAX(got, 0));
		if (got <= 0)
			return got == 0;
		limit -= (size_t)got;
	}
	return true;
}

// Takes over an O_PATH descriptor.
static int reopen_if_regular(int path_fd)
{
	if (fd_counted(FD_FOR_FILE, path_fd) < 0)
		return -1;
	struct stat st = { 0 };
	int fd = -1;
	if (fstat(path_fd, &st) == 0 && S_ISREG(st.st_mode)) {
		char link[48];
		format_array(link, "/proc/self/fd/%d", path_fd);
		fd = fd_counted(FD_FOR_FILE, open(link, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
	} else {
		errno = S_ISDIR(st.st_mode) ? EISDIR : EINVAL;
	}
	int saved = errno;
	close(path_fd);
	errno = saved;
	return fd;
}

int open_regular(int dir_fd, const char *path)
{
	return reopen_if_regular(openat(dir_fd, path, O_PATH | O_CLOEXEC));
}

int open_regular_in_root(int root_fd, const char *path)
{
	if (root_fd < 0)
		return open_regular(AT_FDCWD, path);
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };
	int path_fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
	// Before Linux 5.6 absolute links resolve in psamp's root. Callers check what they opened.
	if (path_fd < 0 && errno != ENOENT)
		return open_regular(root_fd, path + strspn(path, "/"));
	return reopen_if_regular(path_fd);
}

int open_scratch(void)
{
	const char *dir = getenv("TMPDIR");
	scoped_free char *path = must_format("%s/psamp-XXXXXX", dir && *dir ? dir : "/tmp");
	int fd = mkostemp(path, O_CLOEXEC);
	if (fd < 0)
		return memfd_create("psamp", MFD_CLOEXEC);
	unlink(path);
	return fd;
}

int open_bytes(const void *bytes, size_t size)
{
	scoped_fd fd = fd_counted(FD_FOR_FILE, memfd_create("psamp", MFD_CLOEXEC));
	return fd >= 0 && write_all(fd, bytes, size) ? fd_take(&fd) : -1;
}

int open_folder_of(const char *path)
{
	scoped_free char *folder = must_format("%.*s.", (int)(path_base(path) - path), path);
	return open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

bool fd_path(int fd, char *buffer, size_t size)
{
	char link[48];
	format_array(link, "/proc/self/fd/%d", fd);
	ssize_t length = readlink(link, buffer, size - 1);
	buffer[MAX(length, 0)] = '\0';
	return length > 0;
}

bool path_is_deleted(const char *path)
{
	return ends_with(path, " (deleted)");
}

bool is_same_file(int fd, int dir_fd, const char *path)
{
	struct stat held, named;
	return fstat(fd, &held) == 0 && fstatat(dir_fd, path, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
	       held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}
