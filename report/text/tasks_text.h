// The tasks of a look, with equal ones told once.
#pragma once

#include "report/analysis/tasks.h"

struct task_group {
	VEC(const struct task_row *) members;
};

struct task_groups {
	struct task_group *at;
	size_t len, cap;
	struct map numbers;
};

// In the order in which their first members come.
void task_groups_add(struct task_groups *groups, const struct task_row *task);
void task_groups_fini(struct task_groups *groups);

// For tasks that roam: "6 goroutines (8, 9, 10, 11 and 2 more), each [chan send] on ...".
void write_roaming_group(struct text *out, const struct look *look, const struct task_group *group);
// "[chan send] on the channel ..., likely waiting for goroutine 1"
void write_task_activity(struct text *out, const struct look *look, const struct task_row *task);
// "started in main.copyRelease copy.go:20", after `before`; or nothing.
void write_task_start(struct text *out, const struct look *look, const char *before,
		      const struct task_row *task);

void write_tasks(struct text *out, const struct look *look, bool in_full);
