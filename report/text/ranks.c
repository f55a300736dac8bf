#include "report/text/ranks.h"

#include <inttypes.h>

#include "core/verdict.h"
#include "report/analysis/labels.h"
#include "report/analysis/rank_groups.h"
#include "report/text/frame_text.h"

enum {
	MAX_RANGES = 12,
	MAX_IN_SENTENCE = 4,
	MAX_ROWS = 16,
};

static void write_numbers(struct text *out, const struct rank_group *group)
{
	const struct rank *ranks = group->ranks.at;
	text_printf(out, "rank%s ", plural((int64_t)group->ranks.len));
	for (size_t i = 0, ranges = 0; i < group->ranks.len; i++, ranges++) {
		if (ranges == MAX_RANGES) {
			text_printf(out, " and %zu more", group->ranks.len - i);
			return;
		}
		text_printf(out, "%s%" PRId64, ranges ? "," : "", ranks[i].number);
		size_t first = i;
		while (i + 1 < group->ranks.len && ranks[i + 1].number - 1 == ranks[i].number)
			i++;
		if (i > first)
			text_printf(out, "-%" PRId64, ranks[i].number);
	}
}

static void write_place(struct text *out, const struct rank_group *group, bool with_caller)
{
	const struct rank *first = &group->ranks.at[0];
	if (!first->sample.thread) {
		text_add(out, first->process->exit_status >= 0 ? "ended" : "ended or not seen");
		if (first->process->exit_status >= 0)
			text_printf(out, " with status %" PRId64, first->process->exit_status);
		return;
	}
	text_add(out, group->call || group->own ? "in " : "with no stack");
	if (group->call) {
		struct frame_row call = *group->call;
		call.function = frame_name(&call) + starts_with(frame_name(&call), "PMPI_");
		frame_add_name(out, &call, 60);
		text_add(out, with_caller && group->own ? ", from " : "");
	}
	if (group->own && (with_caller || !group->call)) {
		frame_add_name(out, group->own, 60);
		text_add(out, group->own->file ? ", " : "");
		frame_add_place(out, group->own);
	}
}

static int compare_first_ranks(const void *a, const void *b)
{
	return COMPARE(((const struct rank_group *)a)->ranks.at[0].number,
		       ((const struct rank_group *)b)->ranks.at[0].number);
}

// The largest group and the oddest few, in the order of their ranks.
static void write_sentence(struct text *out, const struct rank_groups *groups)
{
	struct rank_group told[MAX_IN_SENTENCE];
	size_t count = MIN(groups->len, MAX_IN_SENTENCE);
	memcpy(told, groups->at, count * sizeof(*told));
	told[count - 1] = vec_last(groups);
	qsort(told, count, sizeof(*told), compare_first_ranks);
	for (size_t i = 0; i < count; i++) {
		bool has_twin = false;
		for (size_t j = 0; j < count; j++)
			has_twin |= i != j && told[i].call && told[j].call &&
				    told[i].call->function == told[j].call->function;
		text_add(out, i ? "; " : "");
		write_numbers(out, &told[i]);
		text_char(out, ' ');
		write_place(out, &told[i], has_twin);
	}
	if (groups->len > count)
		text_printf(out, "; others in %zu more place%s", groups->len - count,
			    plural((int64_t)(groups->len - count)));
}

bool profile_find_odd_ranks(struct profile *profile)
{
	bool has_ranks = false;
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES])
		has_ranks |= process->rank >= 0;
	if (!has_ranks || verdict_named(profile_meta(profile, "verdict")) > VERDICT_WAITING)
		return false;
	scoped(look_fini) struct look look;
	look_init_last(&look, profile);
	scoped(rank_groups_fini) struct rank_groups groups;
	rank_groups_init(&groups, &look);
	if (groups.len < 2 || !groups.alive_count)
		return false;
	scoped_text summary = { 0 }, threads = { 0 }, current = { 0 };
	write_sentence(&summary, &groups);
	for (const struct rank_group *group = groups.at; group < &vec_last(&groups); group++)
		vec_each(rank, &group->ranks)
			if (rank->sample.thread)
				text_printf(&threads, "%s%" PRId64, threads.len ? " " : "",
					    rank->sample.thread);
	struct finding_row row = {
		.time_ns = look.time_ns,
		.kind = verdict_words[FINDING_ODD_RANK],
		.cause = "different-place",
		.certainty = CERTAINTY_LIKELY,
		.threads = threads.at,
		.summary = summary.at,
		.advice =
			"have every rank make the same collective calls in the same order, also where it has no data or skips a step"
	};
	const char *others = profile_meta(profile, "last_findings");
	text_printf(&current, "%s%s%" PRId64, others ?: "", others ? " " : "",
		    profile_add(profile, TABLE_FINDINGS, &row));
	profile_set_meta(profile, "last_findings", current.at);
	return true;
}

static void write_activity(struct text *out, const struct look *look, const struct rank *rank)
{
	text_add(out, "   (");
	write_state_title(out, rank->sample.state, rank->sample.syscall);
	text_printf(out, ", pid %" PRId64,
		    profile_process(look->profile,
				    profile_thread(look->profile, rank->sample.thread)->process)
			    ->pid);
	const struct host_row *host = profile_row(look->profile, TABLE_HOSTS, rank->process->host);
	if (host && host->name && look->profile->tables[TABLE_HOSTS].len > 1) {
		text_add(out, " on ");
		text_printable(out, host->name);
	}
	text_char(out, ')');
}

void write_ranks(struct text *out, const struct look *look)
{
	scoped(rank_groups_fini) struct rank_groups groups;
	rank_groups_init(&groups, look);
	if (groups.rank_count < 2 || !groups.alive_count)
		return;
	size_t shown = MIN(groups.len, MAX_ROWS), width = 0;
	struct text numbers[MAX_ROWS] = { 0 };
	struct rank_group *last = &vec_last(&groups);
	for (size_t i = 0; i < shown; i++) {
		write_numbers(&numbers[i], i + 1 < shown ? &groups.at[i] : last);
		width = MAX(width, numbers[i].len);
	}
	for (size_t i = 0; i < shown; i++) {
		const struct rank_group *group = i + 1 < shown ? &groups.at[i] : last;
		if (group == last && groups.len > shown)
			text_printf(out, "  and %zu more groups of ranks, before the largest:\n",
				    groups.len - shown);
		text_printf(out, "  %-*s   ", (int)width, text_string(&numbers[i]));
		text_fini(&numbers[i]);
		write_place(out, group, true);
		text_add(out, group->ranks.at[0].was_killed ? ", when a signal ended it" : "");
		if (group->ranks.len == 1 && group->ranks.at[0].sample.thread)
			write_activity(out, look, &group->ranks.at[0]);
		text_char(out, '\n');
	}
}
