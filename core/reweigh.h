// A ptrace stop takes some microseconds to reach a thread, and is taken early if the thread leaves
// a system call meanwhile. So short calls get more than their share of the samples.
#pragma once

#include "core/profile.h"

// Where a thread's samples in system calls hold clearly more CPU time than the kernel counted as
// its system time, the excess was used shortly before those calls. It goes to a marker under each
// call's caller. Totals, wall times and counts stay.
void profile_correct_skid(struct profile *profile);
