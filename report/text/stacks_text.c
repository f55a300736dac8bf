// Every thread's stack, with equal ones told once: those that the hang involves first, then the
// rarest, and the idle last.
#include <inttypes.h>

#include "report/analysis/labels.h"
#include "report/text/calls_text.h"
#include "report/text/diagnostics.h"
#include "report/text/frame_list.h"
#include "report/text/frame_text.h"
#include "report/text/look_text.h"
#include "report/text/parties_text.h"
#include "report/text/tasks_text.h"

enum {
	CROWD = 9,
	LINE_COLUMNS = 110,
	MAX_OVERVIEW = 8
};

// In the order in which they are shown.
enum standing {
	IN_FINDING,
	IN_CHAIN, // a main thread, or one that it waits for
	UNINVOLVED,
	OUTSIDER,
	IDLE,
};

struct group {
	struct seen_list members;
	enum standing standing;
};

struct groups {
	struct group *at;
	size_t len, cap;
};

static int compare_groups(const void *first, const void *second)
{
	const struct group *a = first, *b = second;
	if (a->standing != b->standing)
		return COMPARE(a->standing, b->standing);
	if (a->members.len != b->members.len)
		return COMPARE(a->members.len, b->members.len);
	return COMPARE(a->members.at[0]->thread->tid, b->members.at[0]->thread->tid);
}

static void group_threads(const struct look *look, struct groups *groups)
{
	scoped_free bool *involved = must_calloc(look->threads.len, sizeof(*involved));
	vec_each(finding, &look->findings) {
		scoped_vec struct seen_list parties = { 0 };
		list_parties(look, *finding, &parties);
		vec_each(seen, &parties)
			involved[(*seen)->thread->thread] = true;
	}
	scoped(chains_fini) struct chains chains;
	chains_init(&chains, look);
	scoped(map_fini) struct map numbers = { 0 };
	vec_each(seen, &look->threads) {
		const struct sample_row *sample = &seen->sample;
		if (!sample->thread)
			continue;
		enum standing standing = involved[sample->thread]		      ? IN_FINDING
					 : same_string(seen->process->role, "holder") ? OUTSIDER
					 : seen_is_idle(seen)			      ? IDLE
					 : chains.waiters[sample->thread]	      ? IN_CHAIN
										      : UNINVOLVED;
		bool added;
		uint64_t kind = (uint64_t)(sample->state << 5 | sample->unwind << 3 | standing);
		size_t number =
			map_number(&numbers, (uint64_t)look->fold.shown[sample->stack] << 8 | kind,
				   (uintptr_t)sample->syscall, &added);
		if (added)
			vec_push(groups, { .standing = standing });
		vec_push(&vec_item(groups, number - 1)->members, seen);
	}
	vec_sort(groups, compare_groups);
}

static void groups_fini(struct groups *groups)
{
	vec_each(group, groups)
		vec_fini(&group->members);
	vec_fini(groups);
}

static void write_activity(struct text *out, const struct look *look,
			   const struct look_thread *seen)
{
	write_state_title(out, seen->sample.state, seen->sample.syscall);
	scoped_text holders = { 0 };
	write_holders(&holders, look, seen);
	if (look_description(seen)) {
		text_add(out, ": ");
		text_printable(out, look_description(seen));
	}
	if (holders.len)
		text_printf(out, ", %s", holders.at);
}

static void write_frame_chain(struct text *out, const struct look *look, int64_t stack)
{
	const struct fold *fold = &look->fold;
	stack = fold->shown[stack];
	scoped_text piece = { 0 };
	size_t line_start = out->len;
	text_add(out, "   ");
	for (int64_t at = stack; at; at = fold_parent(fold, at)) {
		const struct frame_row *frame = fold_leaf(fold, at);
		text_truncate(&piece, 0);
		text_add(&piece, at == stack ? " " : " < ");
		frame_add_name(&piece, frame, 80);
		text_add(&piece, frame->file ? " " : "");
		frame_add_place(&piece, frame);
		if (at != stack && out->len - line_start + piece.len > LINE_COLUMNS) {
			line_start = out->len + 1;
			text_add(out, "\n   ");
		}
		text_add(out, piece.at);
	}
	text_char(out, '\n');
}

static void write_locals(struct text *out, const struct look *look, const struct look_thread *seen,
			 bool is_one_of_many)
{
	int64_t depth = -1;
	table_each(local_row, local, &look->profile->tables[TABLE_LOCALS]) {
		if (local->thread != seen->thread->thread ||
		    local->time_ns != look_time_ns(look, seen->process))
			continue;
		if (local->depth != depth) {
			text_add(out, "    variables of ");
			text_printable(out, local->function ?: "");
			if (is_one_of_many)
				text_printf(out, " in thread %" PRId64, seen->thread->tid);
			text_char(out, '\n');
		}
		depth = local->depth;
		text_add(out, "      ");
		text_printable(out, local->name ?: "");
		text_add(out, " = ");
		text_printable(out, local->value ?: "");
		text_char(out, '\n');
	}
}

static void write_group(struct text *out, const struct look *look, const struct group *group,
			bool many_processes, struct look_style style)
{
	const struct look_thread *first = group->members.at[0];
	bool is_crowd = group->members.len >= CROWD;
	for (size_t i = 0; i < (is_crowd ? 1 : group->members.len); i++) {
		const struct look_thread *seen = group->members.at[i];
		text_add(out, style.colour ? "\033[1m" : "");
		if (is_crowd) {
			write_crowd(out, &group->members);
		} else {
			text_add(out, "thread ");
			write_thread_label(out, seen->thread);
		}
		text_add(out, style.colour ? "\033[0m" : "");
		if (many_processes &&
		    (!is_crowd || vec_last(&group->members)->process == seen->process)) {
			text_add(out, " of process ");
			write_id(out, seen->process->pid);
		}
		text_add(out, is_crowd && look_description(first) !=
						      look_description(vec_last(&group->members))
				      ? ", of which the first is "
				      : ", ");
		write_activity(out, look, seen);
		text_char(out, '\n');
	}
	const struct wait_row *wait = first->waits.len ? &first->waits.at[0] : NULL;
	if (wait && !is_crowd && (wait->kernel_stack || wait->wait_channel)) {
		text_add(out, "    in the kernel: ");
		text_printable(out, wait->kernel_stack &&
						    (first->sample.state == STATE_UNINTERRUPTIBLE ||
						     !wait->wait_channel)
					    ? wait->kernel_stack
					    : wait->wait_channel);
		text_char(out, '\n');
	}
	if (is_crowd && group->standing != IN_FINDING && !style.in_full)
		write_frame_chain(out, look, first->sample.stack);
	else
		write_frame_list(out, look, first->sample.stack, style.in_full);
	if (first->sample.unwind == UNWIND_INFERRED || first->sample.unwind == UNWIND_TRUNCATED)
		text_printf(out, "    [this stack is %s]\n", unwind_words[first->sample.unwind]);
	for (size_t i = 0; i < (is_crowd ? 1 : group->members.len); i++) {
		write_open_calls(out, look, group->members.at[i], "    ", group->members.len > 1);
		write_locals(out, look, group->members.at[i], group->members.len > 1);
	}
}

// Returns how many there are.
static size_t write_processes(struct text *out, const struct look *look)
{
	scoped_free size_t *counts =
		must_calloc(look->profile->tables[TABLE_PROCESSES].len + 1, sizeof(*counts));
	vec_each(seen, &look->threads)
		if (seen->sample.thread)
			counts[seen->process->process]++;
	size_t total = 0;
	table_each(process_row, process, &look->profile->tables[TABLE_PROCESSES]) {
		size_t count = counts[process->process];
		if (!count)
			continue;
		text_add(out, total++ ? "process " : "\nprocess ");
		write_id(out, process->pid);
		if (process->rank >= 0)
			text_printf(out, ", rank %" PRId64, process->rank);
		if (same_string(process->role, "holder"))
			text_add(out, ", which they wait for: ");
		else
			text_printf(out, ", %zu thread%s: ", count, plural((int64_t)count));
		text_printable_cut(out, process->command ?: "", 200);
		text_char(out, '\n');
	}
	return total;
}

static void write_in_brief(struct text *out, const struct look *look, const struct group *group)
{
	const struct look_thread *first = group->members.at[0];
	const struct frame_row *frame = stack_own_frame(look->profile, first->sample.stack);
	text_add(out, group->members.len > 1 ? "  " : "  thread ");
	if (group->members.len > 1)
		write_crowd(out, &group->members);
	else
		write_thread_label(out, first->thread);
	text_add(out, ", ");
	write_activity(out, look, first);
	if (frame) {
		text_add(out, "; in ");
		frame_add_name(out, frame, 60);
		text_add(out, frame->file ? " " : "");
		frame_add_place(out, frame);
	}
	text_char(out, '\n');
}

void write_stacks(struct text *out, const struct look *look, struct look_style style)
{
	bool many_processes = write_processes(out, look) > 1;
	scoped(groups_fini) struct groups groups = { 0 };
	group_threads(look, &groups);
	vec_each(group, &groups) {
		if (group->standing != IDLE || style.in_full) {
			text_char(out, '\n');
			write_group(out, look, group, many_processes, style);
			continue;
		}
		if (group == groups.at || group[-1].standing != IDLE)
			text_add(
				out,
				"\nIdle workers and housekeeping threads (-v shows their stacks)\n");
		write_in_brief(out, look, group);
	}
	write_tasks(out, look, style.in_full);
}

void write_wait_overview(struct text *out, const struct look *look)
{
	scoped(groups_fini) struct groups groups = { 0 };
	group_threads(look, &groups);
	// The headline has told of a lone thread.
	if (groups.len == 1 && groups.at[0].members.len == 1 &&
	    same_string(profile_meta(look->profile, "verdict"), "waiting"))
		return;
	text_add(out, groups.len ? "\nThreads\n" : "");
	for (size_t i = 0; i < MIN(groups.len, MAX_OVERVIEW); i++)
		write_in_brief(out, look, &groups.at[i]);
	if (groups.len > MAX_OVERVIEW)
		text_printf(out, "  and %zu more groups of threads, in summary.txt\n",
			    groups.len - MAX_OVERVIEW);
}

void write_dump_text(struct text *out, const struct profile *profile, struct look_style style)
{
	scoped(look_fini) struct look look;
	look_init_last(&look, profile);
	write_verdict(out, &look, style.colour);
	write_stacks(out, &look, style);
	text_add(out, profile->tables[TABLE_DIAGNOSTICS].len ? "\nNotes\n" : "");
	write_diagnostics(out, profile, SIZE_MAX);
}
