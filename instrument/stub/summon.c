// How a rewritten file gets a psamp to make its arena.
#include <asm/poll.h>
#include <asm/socket.h>
#include <linux/prctl.h>
#include <linux/time_types.h>
#include <linux/wait.h>

#include "instrument/stub/alone.h"

enum {
	PATIENCE_SECONDS = 10,
	// The kernel's headers leave these to the C library.
	UNIX_DOMAIN = 1,
	STREAM_SOCKET = 1,
	NO_SIGPIPE = 0x4000,
};

struct unix_address {
	uint16_t family;
	char zero, name[107];
};

// Returns the name's end.
static char *name_door(struct unix_address *address, long pid)
{
	char pids[DOOR_NAMESPACE_BYTES] = { 0 };
	CALL(readlink, "/proc/self/ns/pid", pids, sizeof(pids) - 1);
	*address = (struct unix_address){ .family = UNIX_DOMAIN };
	return add_number(add_text(add_text(add_text(address->name, ARENA_NAME " "), pids), " "),
			  (uint64_t)pid);
}

// It follows the name, which may have parentheses of its own, and the state.
static long parent_of(struct work *work, long pid)
{
	add_text(add_number(add_text(work->path, "/proc/"), (uint64_t)pid), "/stat");
	long end = read_file(work->path, work->maps), parent = 0;
	while (end > 0 && work->maps[end] != ')')
		end--;
	for (const char *at = work->maps + end + sizeof(") S"); end > 0 && *at >= '0'; at++)
		parent = parent * 10 + *at - '0';
	return parent;
}

static bool is_answered(long fd)
{
	struct {
		uint32_t pid, uid, gid;
	} peer = { .uid = UINT32_MAX };
	CALL(getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &(uint32_t){ sizeof(peer) });
	struct pollfd answer = { (int)fd, POLLIN, 0 };
	if ((peer.uid && peer.uid != CALL(getuid, 0)) ||
	    CALL(poll, &answer, 1, PATIENCE_SECONDS * 1000) != 1 ||
	    CALL(read, fd, &(char){ 0 }, 1) != 1)
		return false;
	CALL(prctl, PR_SET_PTRACER, peer.pid);
	return true;
}

bool call_on_psamp(struct work *work, long pid, long arena_fd)
{
	struct unix_address address;
	struct __kernel_old_timeval patience = { .tv_sec = PATIENCE_SECONDS };
	long fd = CALL(socket, UNIX_DOMAIN, STREAM_SOCKET | O_CLOEXEC, 0);
	add_number(add_text(name_door(&address, pid), " "), (uint64_t)arena_fd);
	CALL(setsockopt, fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	if (CALL(bind, fd, &address, sizeof(address)) < 0)
		pid = 0;
	for (; pid; pid = parent_of(work, pid)) {
		name_door(&address, pid);
		if (CALL(connect, fd, &address, sizeof(address)) == 0)
			break;
	}
	bool is_ready = pid && is_answered(fd);
	CALL(close, fd);
	return is_ready;
}

static void exec_psamp(struct work *work, const char *const *words)
{
	CALL(execve, baked_settings(), words, work->variables);
	for (const char *folders = variable(work, "PATH=") ?: ""; *folders;) {
		size_t length = 0;
		while (folders[length] && folders[length] != ':')
			length++;
		if (length && length < PATH_BYTES) {
			add_text((char *)memcpy(work->path, folders, length) + length, "/psamp");
			CALL(execve, work->path, words, work->variables);
		}
		folders += length + !!folders[length];
	}
}

// It keeps only stderr, and is out of reach of the terminal's signals.
static void become_psamp(struct work *work, long channel, long pid, long arena_fd)
{
	char option[48], target[24], go;
	add_number(add_text(option, "--self-traced="), (uint64_t)arena_fd);
	add_number(target, (uint64_t)pid);
	CALL(setsid, 0);
	channel = CALL(fcntl, channel, F_DUPFD, TRACER_READY_FD + 1);
	CALL(dup2, channel, TRACER_READY_FD);
	if (CALL(close_range, TRACER_READY_FD + 1, ~0U, 0) < 0)
		for (long fd = TRACER_READY_FD + 1; fd < 65536; fd++)
			CALL(close, fd);
	for (long fd = 0; fd < 2; fd++) {
		CALL(close, fd);
		CALL(open, "/dev/null", O_RDWR);
	}
	if (CALL(read, TRACER_READY_FD, &go, 1) == 1 &&
	    CALL(rt_sigprocmask, SIG_SETMASK, &(uint64_t){ 0 }, 0, 8) == 0)
		exec_psamp(work, (const char *[]){ "psamp", "attach", option, target, NULL });
}

// The program must not notice a child, so the one in between sends no signal when it ends. Yama
// lets psamp look only if the program names it.
bool start_psamp(struct work *work, long pid, long arena_fd)
{
	int ends[2] = { -1, -1 };
	long tracer = 0;
	if (CALL(socketpair, UNIX_DOMAIN, STREAM_SOCKET | O_CLOEXEC, 0, ends) < 0)
		return false;
	long child = CALL(clone, 0);
	if (!child) {
		CALL(close, ends[0]);
		tracer = CALL(fork, 0);
		if (tracer)
			CALL(write, ends[1], &tracer, sizeof(tracer));
		else
			become_psamp(work, ends[1], pid, arena_fd);
		CALL(exit_group, 0);
	}
	CALL(close, ends[1]);
	bool is_ready = child > 0 && CALL(wait4, child, 0, __WALL) == child &&
			CALL(read, ends[0], &tracer, sizeof(tracer)) > 0 && tracer > 0;
	if (is_ready)
		CALL(prctl, PR_SET_PTRACER, tracer);
	is_ready = is_ready && CALL(sendto, ends[0], "", 1, NO_SIGPIPE) == 1 &&
		   CALL(read, ends[0], &tracer, 1) == 1;
	CALL(close, ends[0]);
	return is_ready;
}
