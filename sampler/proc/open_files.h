// Who has which pipe, socket or file open: one pass over /proc/*/fd, good for one search.
#pragma once

#include "sampler/system.h"

struct open_file {
	uint64_t inode, device;
	int pid, tid, fd; // tid is a thread of that process that is still alive
	bool is_socket;
};

struct open_files {
	VEC(struct open_file) entries;
	struct ids unreadable;		 // live processes whose descriptors could not be listed
	VEC(struct open_file) receivers; // sockets in which descriptors wait to be received
	bool is_built, knows_receivers;
};

// Of the watched processes, and of all others too if the search says so. Never of psamp itself.
struct open_files *open_files_of(struct search *search, const struct targets *targets);

// The entries with this inode number, on any device, are [*first, return value), by process.
size_t open_files_find(const struct open_files *index, uint64_t inode, size_t *first);

// Fills `receivers`. False if the kernel does not tell, as before Linux 5.6.
bool open_files_find_receivers(struct open_files *index);
