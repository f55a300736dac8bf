// The lines of a headline that tell of tasks.
#pragma once

#include "report/text/parties_text.h"
#include "report/text/tasks_text.h"

// Those of a finding, or with 0 those of a process that are in none, for as long as there is room.
void write_task_parties(struct headline *headline, int64_t finding,
			const struct process_row *process);

// Those in no finding, once for each process.
void write_tasks_of(struct headline *headline, const struct process_row *process);

// The same for each process that has been told of so far.
void write_other_tasks(struct headline *headline);

// Of tasks that roam, the one whose wait says most about why the process stands still. NULL if all
// are bystanders.
const struct task_row *find_telling_task(const struct look *look,
					 const struct process_row *process);
