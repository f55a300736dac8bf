// Living within the limit on open files. Any thread may call these.
//
// The kernel hands out the lowest free number, so a descriptor's number says how many are in use.
// Whoever would keep one only to save time asks first, and the last few then stay free for the
// files that are opened, read and closed.
#pragma once

#include "core/error.h"

// What a failed open cost psamp.
enum fd_need {
	FD_FOR_PROC, // its view of the processes
	FD_FOR_FILE, // names, or a stack
};

bool fd_may_keep(int fd);

// Whether an errno says that descriptors have run out.
bool fd_is_shortage(int errnum);

// Returns the result of an open, and counts it if it failed for want of descriptors.
int fd_counted(enum fd_need need, int fd);

// For a descriptor that was needed, and could not be kept.
void fd_count_shortage(enum fd_need need);

// How many have, so far.
uint64_t fd_shortages(enum fd_need need);

// Says that psamp ran out, and what to raise. Returns false, like fail().
bool fd_explain_shortage(struct error *err);
