#include "report/text/task_parties.h"

#include "report/analysis/story.h"
#include "report/text/frame_text.h"
#include "symbolize/runtimes/origin.h"

enum {
	MAX_LOOSE_GROUPS = 4
};

// A sleep and a read are both "a future", so the library's function has to say which.
static void write_library_call(struct text *out, const struct profile *profile, int64_t stack)
{
	const struct frame_row *called = NULL;
	for (;
	     stack && frame_origin(profile, profile_leaf(profile, stack), false) == ORIGIN_LANGUAGE;
	     stack = profile_stack(profile, stack)->parent)
		called = profile_leaf(profile, stack);
	if (!called || !stack)
		return;
	text_add(out, ", in a call of ");
	frame_add_name(out, called, 60);
}

static void write_group(struct text *out, const struct look *look, const struct task_group *group)
{
	const struct task_row *task = group->members.at[0];
	if (task_roams(task)) {
		write_roaming_group(out, look, group);
		write_task_start(out, look, "; ", task);
	} else {
		text_add(out, "task \"");
		text_printable(out, task->name ?: "");
		text_add(out, task->awaits ? "\" awaits " : "\" is ready to run");
		text_printable(out, task->awaits ?: "");
		if (same_string(task->awaits, "a future"))
			write_library_call(out, look->profile, task->stack);
	}
	text_char(out, '\n');
	write_story(out, look->profile, task->stack);
}

static void add_once(struct headline *headline, struct task_groups *groups,
		     const struct task_row *task)
{
	bool is_new;
	map_number(&headline->tasks_told, (uintptr_t)task, 0, &is_new);
	if (is_new)
		task_groups_add(groups, task);
}

static void add_chain(struct headline *headline, struct task_groups *groups,
		      const struct task_row *task)
{
	for (int steps = 0; task && !task->finding && steps < MAX_TASK_CHAIN; steps++) {
		add_once(headline, groups, task);
		task = look_task_holder(headline->look, task);
	}
}

enum interest {
	INTEREST_HAS_HOLDER = 1,
	INTEREST_USERS,
	INTEREST_BYSTANDER, // from here on, they are not worth a line beside a finding
	INTEREST_LIBRARYS,
};

static enum interest interest_of(const struct look *look, struct map *stories,
				 const struct task_row *task)
{
	if (task->holder || !task_roams(task))
		return task->holder ? INTEREST_HAS_HOLDER : INTEREST_USERS;
	if (!map_get(stories, (uint64_t)task->stack, 0))
		map_put(stories, (uint64_t)task->stack, 0,
			story_of(look->profile, task->stack).is_users ? INTEREST_USERS
								      : INTEREST_LIBRARYS);
	return MAX((enum interest)map_get(stories, (uint64_t)task->stack, 0),
		   task->role ? INTEREST_BYSTANDER : INTEREST_USERS);
}

const struct task_row *find_telling_task(const struct look *look, const struct process_row *process)
{
	const struct task_row *leader = look_leading_task(look, process);
	if (leader && !leader->role && !look_task_with_role(look, process, ROLE_SERVER))
		return leader;
	scoped(map_fini) struct map stories = { 0 };
	for (enum interest interest = INTEREST_HAS_HOLDER; interest <= INTEREST_USERS; interest++)
		vec_each(task, &look->tasks)
			if ((*task)->process == process->process && task_roams(*task) &&
			    (*task)->awaits && interest_of(look, &stories, *task) == interest)
				return *task;
	return NULL;
}

static void add_loose(struct headline *headline, struct task_groups *groups,
		      const struct process_row *process)
{
	const struct look *look = headline->look;
	add_chain(headline, groups, find_telling_task(look, process));
	if (!look->findings.len)
		add_chain(headline, groups, look_leading_task(look, process));
	scoped(map_fini) struct map stories = { 0 };
	for (enum interest interest = INTEREST_HAS_HOLDER;
	     interest <= (look->findings.len ? INTEREST_USERS : INTEREST_LIBRARYS); interest++) {
		vec_each(entry, &look->tasks) {
			const struct task_row *task = *entry;
			if (!task->finding && task->process == process->process &&
			    (!task_roams(task) || task->role != ROLE_HOUSEKEEPING) &&
			    interest_of(look, &stories, task) == interest)
				add_once(headline, groups, task);
		}
	}
}

static const char *lead_in(const struct look *look, const struct task_row *task,
			   const struct task_row *first)
{
	const struct task_row *holder = task;
	for (int steps = 0; holder && steps < MAX_TASK_CHAIN;
	     steps++, holder = look_task_holder(look, holder))
		if (holder->finding)
			return steps ? "  stuck behind that: " : "  ";
	for (int steps = 0; first && steps < MAX_TASK_CHAIN;
	     steps++, first = look_task_holder(look, first))
		if (first == task && task_roams(task) && !look->findings.len)
			return "  ";
	return "  meanwhile ";
}

void write_task_parties(struct headline *headline, int64_t finding,
			const struct process_row *process)
{
	scoped(task_groups_fini) struct task_groups groups = { 0 };
	vec_each(task, &headline->look->tasks)
		if (finding && (*task)->finding == finding)
			task_groups_add(&groups, *task);
	if (!finding)
		add_loose(headline, &groups, process);
	size_t left_out = 0;
	const char *kind = "task";
	vec_each(group, &groups) {
		const struct task_row *first = group->members.at[0];
		scoped_text lines = { 0 };
		text_add(&lines, lead_in(headline->look, first, groups.at[0].members.at[0]));
		bool is_shown =
			group - groups.at < (finding ? MAX_HEADLINE_LINES : MAX_LOOSE_GROUPS);
		if (is_shown)
			write_group(&lines, headline->look, group);
		is_shown = is_shown && add_if_it_fits(headline, &lines, false);
		left_out += is_shown && task_roams(first) ? 0 : group->members.len - is_shown;
		kind = task_roams(first) && first->kind ? first->kind : kind;
	}
	if (!left_out || !headline_room(headline))
		return;
	text_printf(headline->out, "  and %zu more ", left_out);
	text_printable(headline->out, kind);
	text_printf(headline->out, "%s\n", plural((int64_t)left_out));
}

void write_tasks_of(struct headline *headline, const struct process_row *process)
{
	bool is_new = false;
	if (headline->with_tasks_told.len < MAX_HEADLINE_LINES)
		map_number(&headline->with_tasks_told, (uint64_t)process->process, 0, &is_new);
	if (is_new)
		write_task_parties(headline, 0, process);
}

void write_other_tasks(struct headline *headline)
{
	vec_each(seen, &headline->told)
		write_tasks_of(headline, (*seen)->process);
}
