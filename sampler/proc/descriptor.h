// What a target's descriptors are, from /proc. Nothing here opens one: that would add an end to a
// pipe.
#pragma once

#include <sys/stat.h>

#include "sampler/proc/procfs.h"
#include "sampler/system.h"

// Never asks a network or FUSE file system, which may be the very thing that hangs.
bool path_stat(const char *path, struct stat *st);
bool descriptor_stat(int tid, int fd, struct stat *st);

// descriptor_identify() fills all but the modes and the lock, at half the cost.
bool descriptor_identify(int tid, int fd, struct descriptor *out);
bool descriptor_read(int tid, int fd, struct descriptor *out);

// The process of a pidfd. It is not positive if that is gone, or out of sight.
int descriptor_pid(int tid, int fd);

// The descriptors that an epoll descriptor watches.
bool descriptor_list_epoll(int tid, int fd, struct ids *fds);
