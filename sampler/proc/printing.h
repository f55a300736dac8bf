// Whether a command prints. Its stdout and stderr stay what they are: psamp only has inotify tell
// it of writes to them.
#pragma once

#include "sampler/target.h"

// Before the command has started.
void printing_watch(struct targets *targets, int pid);

// For a process that has written, and now so many bytes in all. Where inotify cannot tell, any
// write may be to one of the two, unless another file has grown by just as much.
bool printing_may_be_by(const struct process *process, int64_t written_bytes);

// Whether anyone may have written to either since the call before the last.
bool printing_is_possible(struct targets *targets);
