#include "report/text/tasks_text.h"

#include <inttypes.h>

#include "report/text/frame_list.h"
#include "report/text/frame_text.h"

enum {
	MAX_NAMES = 4
};

void task_groups_add(struct task_groups *groups, const struct task_row *task)
{
	// Each goroutine of a crowd may have a channel of its own.
	const uint64_t alike[] = { (uint64_t)task->stack, (uint64_t)task->process,
				   (uint64_t)task->started, (uint64_t)task->thread };
	bool added;
	size_t number = map_number(&groups->numbers, hash_bytes(alike, sizeof(alike)),
				   (uintptr_t)(task->state ?: task->awaits), &added);
	vec_extend(groups, number);
	vec_push(&vec_item(groups, number - 1)->members, task);
}

void task_groups_fini(struct task_groups *groups)
{
	vec_each(group, groups)
		vec_fini(&group->members);
	vec_fini(groups);
	map_fini(&groups->numbers);
}

void write_task_activity(struct text *out, const struct look *look, const struct task_row *task)
{
	text_char(out, '[');
	text_printable(out, task->state ?: "");
	text_add(out, task->awaits ? "] on " : "]");
	text_printable(out, task->awaits ?: "");
	if (task->holder) {
		text_add(out, ", likely waiting for ");
		text_printable(out, task->holder == task->name ? "itself" : task->holder);
	}
	if (task->thread) {
		text_add(out, " on thread ");
		write_id(out, profile_thread(look->profile, task->thread)->tid);
	}
}

static void write_names(struct text *out, const struct task_group *group)
{
	for (size_t i = 0; i < MIN(group->members.len, MAX_NAMES); i++) {
		const struct task_row *task = group->members.at[i];
		const char *name = task->name ?: "", *quote = task_roams(task) ? "" : "\"";
		text_printf(out, "%s%s", i ? ", " : "", quote);
		text_printable(out, task_roams(task) && strchr(name, ' ') ? strchr(name, ' ') + 1
									  : name);
		text_add(out, quote);
	}
	if (group->members.len > MAX_NAMES)
		text_printf(out, " and %zu more", group->members.len - MAX_NAMES);
}

void write_roaming_group(struct text *out, const struct look *look, const struct task_group *group)
{
	const struct task_row *first = group->members.at[0];
	bool all_same = true;
	vec_each(task, &group->members)
		all_same &= (*task)->awaits == first->awaits && (*task)->holder == first->holder;
	if (group->members.len == 1) {
		text_printable(out, first->name ?: "");
	} else {
		text_printf(out, "%zu ", group->members.len);
		text_printable(out, first->kind ?: "task");
		text_add(out, "s (");
		write_names(out, group);
		text_char(out, ')');
	}
	if (look->has_tasks_of_several) {
		text_add(out, " of process ");
		write_id(out, profile_process(look->profile, first->process)->pid);
	}
	text_add(out, group->members.len == 1 ? " "
		      : all_same	      ? ", each "
					      : ", of which the first ");
	write_task_activity(out, look, first);
}

void write_task_start(struct text *out, const struct look *look, const char *before,
		      const struct task_row *task)
{
	const struct frame_row *frame = profile_leaf(look->profile, task->started);
	if (!frame)
		return;
	text_printf(out, "%sstarted in ", before);
	frame_add_name(out, frame, 80);
	text_add(out, frame->file ? " " : "");
	frame_add_place(out, frame);
}

static void write_suspended_group(struct text *out, const struct look *look,
				  const struct task_group *group)
{
	const struct task_row *first = group->members.at[0];
	text_printf(out, "asyncio task%s ", plural((int64_t)group->members.len));
	write_names(out, group);
	text_printf(out, " of process %" PRId64 ", %s",
		    profile_process(look->profile, first->process)->pid,
		    first->awaits ? "awaiting " : "ready to run");
	text_printable(out, first->awaits ?: "");
}

static void write_group(struct text *out, const struct look *look, const struct task_group *group,
			bool in_full)
{
	const struct task_row *first = group->members.at[0];
	text_char(out, '\n');
	(task_roams(first) ? write_roaming_group : write_suspended_group)(out, look, group);
	text_char(out, '\n');
	write_frame_list(out, look, first->stack, in_full || !task_roams(first));
	write_task_start(out, look, "    ", first);
	text_add(out, first->started ? "\n" : "");
}

void write_tasks(struct text *out, const struct look *look, bool in_full)
{
	scoped(task_groups_fini) struct task_groups groups = { 0 };
	size_t housekeepers = 0;
	// Of those that roam, the ones in a finding come first.
	for (int is_involved = 1; is_involved >= 0; is_involved--) {
		vec_each(task, &look->tasks) {
			if (is_involved != (task_roams(*task) && (*task)->finding))
				continue;
			if ((*task)->role == ROLE_HOUSEKEEPING && task_roams(*task) && !in_full)
				housekeepers++;
			else
				task_groups_add(&groups, *task);
		}
	}
	vec_each(group, &groups)
		write_group(out, look, group, in_full);
	if (housekeepers)
		text_printf(out, "\nThe runtime has %zu more for itself (-v shows their stacks)\n",
			    housekeepers);
}
