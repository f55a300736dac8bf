// The suspended asyncio tasks of a look, with equal ones told once.
#include <inttypes.h>

#include "report/text/look_text.h"

enum {
	MAX_NAMES = 4
};

struct task_group {
	const struct task_row *first;
	size_t count;
	struct text names;
};

void write_tasks(struct text *out, const struct look *look)
{
	scoped_vec VEC(struct task_group) groups = { 0 };
	scoped(map_fini) struct map numbers = { 0 };
	table_each(task_row, task, &look->profile->tables[TABLE_TASKS]) {
		if (task->time_ns !=
		    look_time_ns(look, profile_process(look->profile, task->process)))
			continue;
		bool added;
		size_t number =
			map_number(&numbers, (uint64_t)task->stack << 32 | (uint64_t)task->process,
				   (uintptr_t)task->awaits, &added);
		if (added)
			vec_push(&groups, { .first = task });
		struct task_group *group = vec_item(&groups, number - 1);
		if (group->count++ >= MAX_NAMES)
			continue;
		text_add(&group->names, group->names.len ? ", \"" : "\"");
		text_printable(&group->names, task->name ?: "");
		text_char(&group->names, '"');
	}
	vec_each(group, &groups) {
		text_printf(out, "\nasyncio task%s %s", plural((int64_t)group->count),
			    group->names.at);
		if (group->count > MAX_NAMES)
			text_printf(out, " and %zu more", group->count - MAX_NAMES);
		text_printf(out, " of process %" PRId64 ", %s",
			    profile_process(look->profile, group->first->process)->pid,
			    group->first->awaits ? "awaiting " : "ready to run");
		text_printable(out, group->first->awaits ?: "");
		text_char(out, '\n');
		write_frame_list(out, look, group->first->stack, true);
		text_fini(&group->names);
	}
}
