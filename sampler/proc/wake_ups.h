// What a thread's wake-ups were for, by the kernel's counts alone: its own timers, a disk, or a CPU
// that it had to wait for.
#pragma once

#include "core/tally.h"
#include "sampler/target.h"

// Whether it has had a CPU since it was last counted.
bool wake_ups_are_new(const struct thread *thread);

// Fills in `wake_ups`, `early_wake_ups`, `disk_ns` and `denied_ns`, for the time since the last
// call.
// Returns whether a sleep has ended early, which no preemption can feign.
bool wake_ups_count(const struct thread *thread, struct traffic *out);
