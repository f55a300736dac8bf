#include "sampler/proc/channels.h"

#include "sampler/collect/waits.h"
#include "sampler/proc/descriptor.h"
#include "sampler/proc/sockets.h"

enum {
	MAX_ASKED = 16, // each question to the kernel takes some 20 us
	MAX_DESCRIPTORS = 4096
};

void channels_list(struct channels *channels, const struct process *process)
{
	scoped_vec struct ids fds = { 0 };
	procfs_list(&fds, "%d/fd", process->live_tid);
	for (size_t i = 0; i < MIN(fds.len, MAX_DESCRIPTORS); i++) {
		struct stat st;
		if (!descriptor_stat(process->live_tid, fds.at[i], &st) ||
		    !(S_ISSOCK(st.st_mode) || S_ISFIFO(st.st_mode)))
			continue;
		uint64_t ends = map_get(&channels->ends, st.st_ino, 0);
		map_put(&channels->ends, st.st_ino, 0, ends + 1);
		if (ends || !S_ISSOCK(st.st_mode))
			continue;
		vec_push(&channels->sockets, st.st_ino);
		channels->standard_sockets += fds.at[i] <= STDERR_FILENO;
	}
}

void channels_fini(struct channels *channels)
{
	map_fini(&channels->ends);
	vec_fini(&channels->sockets);
}

static bool is_tcp(const struct channels *channels, uint64_t inode)
{
	return map_get(channels->tcp_totals, inode, 0);
}

static bool leads_to_other_process(const struct channels *channels, uint64_t inode)
{
	uint64_t peer = is_tcp(channels, inode) ? 0 : socket_unix_peer(inode);
	return peer && !map_get(&channels->ends, peer, 0);
}

bool channels_can_feed(const struct channels *channels, const struct thread *thread)
{
	scoped_vec struct ids fds = { 0 };
	if (!thread_list_polled(thread, &fds) || fds.len > MAX_ASKED)
		return true;
	vec_each(fd, &fds) {
		struct stat st;
		if (!descriptor_stat(thread->tid, *fd, &st) || S_ISCHR(st.st_mode))
			return true;
		if (S_ISFIFO(st.st_mode) && map_get(&channels->ends, st.st_ino, 0) < 2)
			return true;
		// A socket with no peer on record may be UDP's, or of another namespace.
		if (S_ISSOCK(st.st_mode) && !is_tcp(channels, st.st_ino) &&
		    !map_get(&channels->ends, socket_unix_peer(st.st_ino), 0))
			return true;
	}
	return false;
}

// Whether a long poll that ends early has most likely had a message or a connection on a socket
// without a count of bytes. A pair that the process has to itself says so only if it is all there
// is.
static bool polls_uncounted_sockets(const struct channels *channels, const struct thread *thread)
{
	scoped_vec struct ids fds = { 0 };
	if (thread->seen.wait.timeout_ns < SECOND || !thread_list_polled(thread, &fds) ||
	    fds.len > MAX_ASKED)
		return false;
	size_t uncounted = 0;
	bool is_open_to_others = false;
	vec_each(fd, &fds) {
		struct descriptor file;
		if (!descriptor_identify(thread->tid, *fd, &file) ||
		    same_string(file.link, "anon_inode:[timerfd]"))
			return false;
		if (file.kind != DESCRIPTOR_SOCKET || is_tcp(channels, file.inode))
			continue;
		uncounted++;
		is_open_to_others |= !map_get(&channels->ends, socket_unix_peer(file.inode), 0);
	}
	return is_open_to_others || (uncounted && uncounted == fds.len);
}

// A client that sleeps between its requests is never seen in its short wait for an answer.
static uint64_t connection_to_server(const struct channels *channels)
{
	for (size_t i = channels->standard_sockets; i < MIN(channels->sockets.len, MAX_ASKED); i++)
		if (leads_to_other_process(channels, channels->sockets.at[i]))
			return channels->sockets.at[i];
	return 0;
}

uint64_t channels_uncounted(const struct channels *channels, const struct thread *thread)
{
	const struct wait *wait = &thread->seen.wait;
	if (wait->kind == &wait_poll)
		return polls_uncounted_sockets(channels, thread);
	if (wait->kind == &wait_accept)
		return wait->inode;
	if (wait->kind == &wait_sleep)
		return connection_to_server(channels);
	bool on_socket = wait->kind == &wait_socket_read || wait->kind == &wait_socket_write;
	return wait->kind == &wait_pipe_write || (on_socket && !is_tcp(channels, wait->inode))
		       ? wait->inode
		       : 0;
}
