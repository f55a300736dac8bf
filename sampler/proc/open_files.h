// Who has which pipe, socket or file open: one pass over /proc/*/fd, good for one look.
#pragma once

#include "sampler/target.h"

struct open_file {
	uint64_t inode, device;
	int pid, tid, fd; // tid is a thread of that process that is still alive
};

// All zeros is an index that has not been built.
struct open_files {
	VEC(struct open_file) entries;
	bool built;
	struct ids unreadable; // processes whose descriptors could not be listed
};

// Lists the watched processes, and with `everyone` all others as well. Never psamp itself.
void open_files_build(struct open_files *index, const struct targets *targets, bool everyone);
void open_files_fini(struct open_files *index);

// The entries with this inode number, on any device, are [*first, return value).
size_t open_files_find(const struct open_files *index, uint64_t inode, size_t *first);
