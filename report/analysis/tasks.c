#include "report/analysis/tasks.h"

const struct task_row *look_leading_task(const struct look *look, const struct process_row *process)
{
	vec_each(task, &look->tasks)
		if ((*task)->process == process->process && (*task)->leads > 0 && task_roams(*task))
			return *task;
	return NULL;
}

const struct task_row *look_task_with_role(const struct look *look,
					   const struct process_row *process, enum wait_role role)
{
	vec_each(task, &look->tasks)
		if ((*task)->process == process->process && (*task)->role == role)
			return *task;
	return NULL;
}

const struct task_row *look_task_holder(const struct look *look, const struct task_row *task)
{
	for (size_t i = 0; task->holder && i < look->tasks.len; i++)
		if (look->tasks.at[i]->process == task->process &&
		    look->tasks.at[i]->name == task->holder)
			return look->tasks.at[i];
	return NULL;
}

const struct task_row *look_task_in(const struct look *look, const struct finding_row *finding)
{
	vec_each(task, &look->tasks)
		if ((*task)->finding == finding->finding && task_roams(*task))
			return *task;
	return NULL;
}

const struct task_row *last_of_task_chain(const struct look *look, const struct task_row *task)
{
	for (int steps = 0; steps < MAX_TASK_CHAIN && task->holder; steps++)
		task = look_task_holder(look, task) ?: task;
	return task;
}
