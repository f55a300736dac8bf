#include "sampler/trace/door.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "instrument/stub/layout.h"
#include "sampler/proc/procfs.h"

int door_open(int root_pid)
{
	char pids[DOOR_NAMESPACE_BYTES] = "";
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	procfs_link(pids, sizeof(pids), "self/ns/pid");
	format_to(address.sun_path + 1, sizeof(address.sun_path) - 1, ARENA_NAME " %s %d", pids,
		  root_pid);
	scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return -1;
	fcntl(fd, F_SETSIG, SIGCHLD);
	if (fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){ F_OWNER_TID, (int)syscall(SYS_gettid) }) ==
	    0)
		fcntl(fd, F_SETFL, O_ASYNC | O_NONBLOCK);
	return fd_take(&fd);
}

bool door_next(int door, int root_pid, struct knock *knock)
{
	// An accept that finds nobody has made a socket first, and this is asked at every tick.
	while (door >= 0 && poll(&(struct pollfd){ door, POLLIN, 0 }, 1, 0) > 0) {
		struct sockaddr_un address = { 0 };
		socklen_t size = sizeof(address) - 1;
		scoped_fd fd = accept4(door, (struct sockaddr *)&address, &size, SOCK_CLOEXEC);
		if (fd < 0)
			return false;
		struct ucred peer = { 0 };
		getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
		const char *number = strrchr(address.sun_path + 1, ' ');
		if (number && procfs_descends_from(peer.pid, root_pid)) {
			*knock = (struct knock){ fd_take(&fd), peer.pid,
						 (int)strtol(number, NULL, 10) };
			return true;
		}
	}
	return false;
}
