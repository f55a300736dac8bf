// What a target's descriptors are, from /proc. Nothing here opens one: that would add an end to a
// pipe.
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "sampler/proc/procfs.h"

struct thread;

enum descriptor_kind {
	DESCRIPTOR_FILE,
	DESCRIPTOR_PIPE,
	DESCRIPTOR_FIFO,
	DESCRIPTOR_SOCKET,
	DESCRIPTOR_TERMINAL,
	DESCRIPTOR_OTHER, // eventfd, epoll, inotify and the like
};

struct descriptor {
	enum descriptor_kind kind;
	char link[PATH_MAX];
	uint64_t device, inode;
	bool readable, writable, nonblocking;
	bool holds_lock;
};

// Never asks a network or FUSE file system, which may be the very thing that hangs.
bool descriptor_stat(int tid, int fd, struct stat *st);

// descriptor_identify() fills all but the modes and the lock, at half the cost.
bool descriptor_identify(int tid, int fd, struct descriptor *out);
bool descriptor_read(int tid, int fd, struct descriptor *out);

// The descriptors that a thread's poll, select or epoll call waits on. False if they cannot be
// read.
bool descriptor_list_polled(struct thread *thread, struct ids *fds);
