#include "sampler/proc/socket_timeout.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "sampler/proc/procfs.h"

// A line is "id:controllers:path". Only cgroup v1 has net_cls and net_prio.
static bool list_network_groups(int pid, struct text *out)
{
	scoped_text all = { 0 };
	if (!procfs_read(&all, "%d/cgroup", pid))
		return false;
	char *rest = all.at;
	for (char *line; (line = strsep(&rest, "\n"));) {
		const char *controller = strstr(line, "net_");
		if (controller && controller < strchrnul(line, '/'))
			text_add(out, line);
	}
	return true;
}

struct own_groups {
	bool is_known;
	struct text lines;
};

static void own_groups_fini(void *own)
{
	text_fini(&((struct own_groups *)own)->lines);
}

// The kernel gives a socket the traffic class and priority of whoever takes a copy of it.
static bool may_copy_from(struct search *search, int pid)
{
	static const struct part part = { sizeof(struct own_groups), own_groups_fini };
	struct own_groups *own = part_of(&search->parts, &part);
	own->is_known = own->is_known || list_network_groups(getpid(), &own->lines);
	scoped_text other = { 0 };
	return own->is_known &&
	       (!own->lines.len || (list_network_groups(pid, &other) &&
				    same_string(own->lines.at, text_string(&other))));
}

int64_t socket_timeout_ns(struct search *search, const struct thread *thread, bool reading)
{
	const struct wait *wait = &thread->seen.wait;
	if (!may_copy_from(search, thread->tid))
		return FOREVER;
	scoped_fd process = (int)syscall(SYS_pidfd_open, thread->process->pid, 0);
	scoped_fd copy = process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, wait->fd, 0);
	struct stat file;
	struct timeval limit;
	socklen_t size = sizeof(limit);
	if (copy < 0 || fstat(copy, &file) || file.st_ino != wait->inode ||
	    getsockopt(copy, SOL_SOCKET, reading ? SO_RCVTIMEO : SO_SNDTIMEO, &limit, &size) ||
	    (!limit.tv_sec && !limit.tv_usec) || limit.tv_sec >= FOREVER / SECOND)
		return FOREVER;
	return limit.tv_sec * SECOND + limit.tv_usec * MICROSECOND;
}
