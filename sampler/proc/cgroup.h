// A process's control groups, of version 1 or 2.
#pragma once

#include "sampler/target.h"

struct cgroup {
	const char *sysfs, *controller;
	bool is_v1;
	struct text name;
};

// The process's own group for that controller. cgroup_fini() is due either way.
bool cgroup_find(struct cgroup *group, const struct process *process, const char *controller);
void cgroup_fini(struct cgroup *group);
// False at the root. A container's own group is mounted there, whatever its name.
bool cgroup_go_up(struct cgroup *group);

// The path of the file for its version, which the caller frees.
char *cgroup_file(const struct cgroup *group, const char *v1, const char *v2);
// The number after `key` at the start of a line, or -1. The path may be NULL.
int64_t cgroup_read_number(const char *path, const char *key);

struct cpu_quota {
	uint64_t group; // a hash of its name; 0 if there is no quota
	int64_t percent, throttled_ns;
};

// The tightest of those that apply to the process.
struct cpu_quota cgroup_read_quota(const struct process *process);
