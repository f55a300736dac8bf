// How long psamp stays, when its work is done, for a reader that takes nothing. It stays as any
// program would, unless a limit or a signal has asked for the end. It then leaves what is unread to
// a process of its own, because a pager that is paused looks just like a reader that is stuck.
#pragma once

#include "sampler/proc/procfs.h"

// psamp is in a hurry from the deadline on, or once a reader has taken nothing for `idle_ns`.
void linger_limit(int64_t deadline_ns, int64_t idle_ns);
void linger_hurry(void);

// Whether to stop waiting for a reader that last took something at that time.
bool linger_is_over(int64_t progress_ns);

// Forks, and returns as fork() does. The child has only those descriptors.
int linger_in_background(const struct ids *fds);

// As write(), but returns 0 or a short count after some milliseconds, whether or not `fd` blocks.
// Its mode is not psamp's to change, since the command shares it. Safe in a signal handler.
ssize_t write_briefly(int fd, const void *bytes, size_t size);
