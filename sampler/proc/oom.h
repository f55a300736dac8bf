// The kills of the kernel's OOM killer, as each memory cgroup counts them. The count names no
// victim.
#pragma once

#include "sampler/target.h"

// Finds the process's cgroup, and starts to follow its count.
void oom_watch(struct process *process);

// Reads the counts now and then, so that it is known when each rose.
void oom_refresh(struct targets *targets);

// Whether the process's cgroup has had a kill lately that explains no other death yet.
bool oom_claim(const struct process *process);

bool oom_came_before_watching(const struct process *process);
