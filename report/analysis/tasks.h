// The tasks of a look.
#pragma once

#include "report/analysis/look.h"

// The task with whose end the process ends, if that one roams; else NULL.
const struct task_row *look_leading_task(const struct look *look,
					 const struct process_row *process);

// The first of the process with that role, or NULL.
const struct task_row *look_task_with_role(const struct look *look,
					   const struct process_row *process, enum wait_role role);

// The task that could end its wait, or NULL.
const struct task_row *look_task_holder(const struct look *look, const struct task_row *task);

// The first that roams of those in a finding, or NULL.
const struct task_row *look_task_in(const struct look *look, const struct finding_row *finding);

enum {
	MAX_TASK_CHAIN = 8
};

// Through holders, for as long as there are any.
const struct task_row *last_of_task_chain(const struct look *look, const struct task_row *task);
