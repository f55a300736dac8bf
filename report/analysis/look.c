#include "report/analysis/look.h"

#include "core/verdict.h"
#include "core/wait.h"

#include <inttypes.h>

// A launcher, and a thread that polls on behalf of tasks that roam, have no part of their own.
static void mark_stand_ins(struct look *look)
{
	scoped(map_fini) struct map has_tasks = { 0 }, hosts = { 0 };
	vec_each(task, &look->tasks) {
		map_put(&hosts, (uint64_t)(*task)->thread, 0, 1);
		if (task_roams(*task))
			map_put(&has_tasks, (uint64_t)(*task)->process, 0, 1);
	}
	vec_each(seen, &look->threads) {
		vec_each(wait, &seen->waits) {
			const char *kind = profile_object(look->profile, wait->object)->kind;
			if (same_string(kind, wait_launcher.word) ||
			    (same_string(kind, wait_poll.word) &&
			     map_get(&has_tasks, (uint64_t)seen->process->process, 0) &&
			     !map_get(&hosts, (uint64_t)wait->thread, 0)))
				wait->role = ROLE_HOUSEKEEPING;
		}
	}
}

static void look_init(struct look *look, const struct profile *profile, int64_t time_ns,
		      bool is_last)
{
	*look = (struct look){ .profile = profile, .time_ns = time_ns, .is_last = is_last };
	fold_init(&look->fold, profile);
	vec_extend(&look->threads, profile->tables[TABLE_THREADS].len + 1);
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS])
		look->threads.at[thread->thread] = (struct look_thread){
			.thread = thread, .process = profile_process(profile, thread->process)
		};
	// A row stands for the time up to and including its end.
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		struct look_thread *seen = &look->threads.at[sample->thread];
		int64_t look_ns = look_time_ns(look, seen->process);
		if (sample->time_ns < look_ns &&
		    sum_ns(sample->time_ns, sample->duration_ns) >= look_ns)
			seen->sample = *sample;
	}
	table_scan_each(wait_row, wait, &profile->tables[TABLE_WAITS]) {
		struct look_thread *seen = &look->threads.at[wait->thread];
		int64_t look_ns = look_time_ns(look, seen->process);
		if (wait->start_ns < look_ns && wait->end_ns >= look_ns)
			vec_push(&seen->waits, *wait);
	}
	table_each(task_row, task, &profile->tables[TABLE_TASKS]) {
		if (task->time_ns != look_time_ns(look, profile_process(profile, task->process)))
			continue;
		vec_push(&look->tasks, task);
		look->has_tasks_of_several |= task->process != look->tasks.at[0]->process;
	}
	mark_stand_ins(look);
}

void map_current_findings(const struct profile *profile, struct map *current)
{
	char *list = (char *)profile_meta(profile, "last_findings");
	for (int64_t key; list && (key = strtoll(list, &list, 10)) > 0;)
		map_put(current, (uint64_t)key, 0, 1);
}

static int compare_findings(const void *first, const void *second)
{
	const struct finding_row *a = *(const struct finding_row *const *)first,
				 *b = *(const struct finding_row *const *)second;
	if ((a->certainty == CERTAINTY_POSSIBLE) != (b->certainty == CERTAINTY_POSSIBLE))
		return a->certainty == CERTAINTY_POSSIBLE ? 1 : -1;
	return a->kind != b->kind ? COMPARE(verdict_named(a->kind), verdict_named(b->kind))
				  : COMPARE(a->finding, b->finding);
}

void look_init_last(struct look *look, const struct profile *profile)
{
	look_init(look, profile, profile_meta_integer(profile, "last_look_ns"), true);
	scoped(map_fini) struct map current = { 0 };
	map_current_findings(profile, &current);
	table_each(finding_row, finding, &profile->tables[TABLE_FINDINGS])
		if (map_get(&current, (uint64_t)finding->finding, 0))
			vec_push(&look->findings, finding);
	vec_sort(&look->findings, compare_findings);
}

bool finding_compares_ranks(const struct finding_row *finding)
{
	enum verdict kind = verdict_named(finding->kind);
	return kind == FINDING_ODD_RANK || kind == FINDING_DEAD_RANK;
}

void look_init_finding(struct look *look, const struct profile *profile,
		       const struct finding_row *finding)
{
	// Ranks are compared at the last look of each.
	look_init(look, profile, finding->time_ns, finding_compares_ranks(finding));
	vec_push(&look->findings, finding);
}

void look_fini(struct look *look)
{
	vec_each(seen, &look->threads)
		vec_fini(&seen->waits);
	vec_fini(&look->threads);
	vec_fini(&look->findings);
	vec_fini(&look->tasks);
	fold_fini(&look->fold);
}

const char *look_description(const struct look_thread *seen)
{
	return seen->waits.len ? seen->waits.at[0].description ?: "waits" : NULL;
}

void write_id(struct text *out, int64_t id)
{
	if (id == UNKNOWN)
		text_char(out, '?');
	else
		text_int(out, id);
}

void write_thread_label(struct text *out, const struct thread_row *thread)
{
	write_id(out, thread->tid);
	text_add(out, " \"");
	text_printable(out, thread->name ?: "");
	text_char(out, '"');
	if (thread->namespace_tid > 0)
		text_printf(out, " (%" PRId64 " in its namespace)", thread->namespace_tid);
}

// A worker of multiprocessing has its name on its first thread.
static const char *look_process_name(const struct look *look, const struct process_row *process)
{
	vec_each(seen, &look->threads)
		if (seen->process == process && seen->thread->tid == process->pid &&
		    seen->thread->name && !same_string(seen->thread->name, "MainThread"))
			return seen->thread->name;
	return process->name ?: "";
}

static void write_holder(struct text *out, const struct look *look, const struct look_thread *seen,
			 const struct wait_row *wait)
{
	const struct process_row *process = profile_process(look->profile, wait->holder_process);
	const struct thread_row *thread = profile_thread(look->profile, wait->holder_thread);
	text_add(out, thread ? "" : "process ");
	write_id(out, thread ? thread->tid : process->pid);
	if (process == seen->process)
		return;
	text_add(out, " (");
	text_printable(out, look_process_name(look, process));
	text_char(out, ')');
}

void write_holders(struct text *out, const struct look *look, const struct look_thread *seen)
{
	enum {
		MAX_SHOWN = 4
	};
	size_t shown = 0;
	vec_each(wait, &seen->waits) {
		if (!wait->holder_process || shown++ >= MAX_SHOWN)
			continue;
		if (shown > 1)
			text_add(out, " or ");
		else if (wait->class == CLASS_WAKE)
			text_add(out, "which depends on ");
		else if (wait->class != CLASS_EXIT)
			text_add(out, wait->class == CLASS_DATA || wait->class == CLASS_OUTSIDE
					      ? "other end in "
				      : wait->certainty == CERTAINTY_PROVED ? "held by "
									    : "likely held by ");
		write_holder(out, look, seen, wait);
	}
	if (shown > MAX_SHOWN)
		text_printf(out, " or %zu more", shown - MAX_SHOWN);
}
