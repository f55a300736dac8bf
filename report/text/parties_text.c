#include "report/text/parties_text.h"

#include <ctype.h>
#include <inttypes.h>

#include "report/analysis/story.h"
#include "report/text/frame_text.h"

enum {
	STORY_COLUMNS = 140,
	COMMAND_COLUMNS = 70,
	MAX_RANGES = 8,
	MAX_TESTS = 3,
	MAX_GROUPS = MAX_HEADLINE_LINES
};

void headline_init(struct headline *headline, struct text *out, const struct look *look,
		   bool colour)
{
	*headline = (struct headline){ out, look, .colour = colour, .start = out->len };
	headline->is_told = must_calloc(look->threads.len, sizeof(bool));
	chains_init(&headline->chains, look);
	size_t processes = 0;
	table_each(process_row, process, &look->profile->tables[TABLE_PROCESSES])
		processes += headline->chains.main_threads[process->process] != NULL;
	headline->has_many_processes = processes > 1;
}

void headline_fini(struct headline *headline)
{
	chains_fini(&headline->chains);
	vec_fini(&headline->told);
	map_fini(&headline->with_tasks_told);
	map_fini(&headline->tasks_told);
	free(headline->is_told);
}

size_t count_lines(const char *text)
{
	size_t lines = 0;
	for (; (text = strchr(text, '\n')); text++)
		lines++;
	return lines;
}

size_t headline_room(const struct headline *headline)
{
	size_t used =
		count_lines(text_string(headline->out) + headline->start) + headline->reserved;
	return MAX_HEADLINE_LINES - MIN(used, MAX_HEADLINE_LINES);
}

void write_title(struct headline *headline, const char *word, const char *certainty,
		 const char *sentence)
{
	struct text *out = headline->out;
	text_add(out, headline->colour ? "\033[1m" : "");
	size_t start = out->len;
	text_printable(out, word ?: "unknown");
	for (size_t i = start; i < out->len; i++)
		out->at[i] = (char)toupper((unsigned char)out->at[i]);
	if (*certainty)
		text_printf(out, " (%s)", certainty);
	text_add(out, ": ");
	text_printable(out, sentence ?: "");
	text_add(out, headline->colour ? "\033[0m\n" : "\n");
}

// worker-1 and worker-22 become worker-*.
static void write_crowd_names(struct text *out, const struct seen_list *members)
{
	scoped(strings_fini) struct strings patterns = { 0 };
	scoped_text pattern = { 0 };
	bool all_same = true;
	vec_each(seen, members)
		all_same &= (*seen)->thread->name == members->at[0]->thread->name;
	vec_each(seen, members) {
		text_truncate(&pattern, 0);
		for (const char *at = (*seen)->thread->name ?: ""; *at; at++)
			if (all_same || !isdigit((unsigned char)*at))
				text_char(&pattern, *at);
			else if (!isdigit((unsigned char)at[1]))
				text_char(&pattern, '*');
		strings_intern(&patterns, text_string(&pattern));
	}
	vec_each(name, &patterns.owned) {
		text_add(out, name == patterns.owned.at ? " \"" : ", \"");
		text_printable(out, *name);
		text_char(out, '"');
	}
}

void write_crowd(struct text *out, const struct seen_list *members)
{
	text_printf(out, "%zu threads", members->len);
	write_crowd_names(out, members);
	for (size_t i = 0, ranges = 0; i < members->len && ranges <= MAX_RANGES; i++, ranges++) {
		int64_t first = members->at[i]->thread->tid, last = first;
		for (; i + 1 < members->len && members->at[i + 1]->thread->tid != UNKNOWN &&
		       members->at[i + 1]->thread->tid - 1 == last;
		     i++)
			last++;
		text_add(out, ranges ? ", " : " (");
		if (ranges == MAX_RANGES)
			text_add(out, "...");
		else if (first == last)
			write_id(out, first);
		else
			text_printf(out, "%" PRId64 "-%" PRId64, first, last);
	}
	text_char(out, ')');
}

// Without the folders of its paths, so that the script's name is not cut off.
static void write_command(struct text *out, const struct process_row *process)
{
	scoped_text brief = { 0 };
	for (const char *at = process->command ?: process->name ?: ""; *at;) {
		size_t length = strcspn(at, " ");
		const char *slash = *at == '/' ? memrchr(at, '/', length) : NULL;
		const char *word = slash && slash + 1 < at + length ? slash + 1 : at;
		at += length + (at[length] == ' ');
		text_bytes(&brief, word, (size_t)(at - word));
	}
	text_printable_cut(out, text_string(&brief), COMMAND_COLUMNS);
}

// A process's command is given once.
static void write_party_name(struct text *out, const struct headline *headline,
			     const struct look_thread *seen)
{
	text_add(out, "thread ");
	write_thread_label(out, seen->thread);
	if (!headline->has_many_processes)
		return;
	text_add(out, " of process ");
	write_id(out, seen->process->pid);
	vec_each(told, &headline->told)
		if ((*told)->process == seen->process)
			return;
	text_add(out, " (");
	write_command(out, seen->process);
	text_char(out, ')');
}

void write_story(struct text *out, const struct profile *profile, int64_t stack)
{
	struct story story = story_of(profile, stack);
	const struct frame_row *own = story.len ? NULL : stack_own_frame(profile, stack);
	if (own && frame_has_name(profile, own))
		story.at[story.len++].frame = own;
	scoped_text piece = { 0 };
	size_t line_start = out->len;
	for (size_t i = 0; i < story.len; i++) {
		const struct story_frame *told = &story.at[i];
		text_truncate(&piece, 0);
		if (told->is_parents)
			text_add(&piece, i ? " < forked in " : "      forked in ");
		else
			text_add(&piece, !i		     ? "      in "
					 : told->follows_gap ? " < ... < "
							     : " < ");
		frame_add_name(&piece, told->frame, 60);
		text_add(&piece, told->frame->file ? " " : "");
		frame_add_place(&piece, told->frame);
		text_add(&piece, told->is_handler ? " (signal handler)" : "");
		if (i && out->len - line_start + piece.len > STORY_COLUMNS) {
			line_start = out->len + 1;
			text_add(out, "\n        ");
		}
		text_add(out, piece.at);
	}
	text_add(out, story.len ? "\n" : "");
}

static void write_group(struct text *out, const struct headline *headline,
			const struct seen_list *group)
{
	const struct look *look = headline->look;
	const struct look_thread *first = group->at[0];
	if (group->len > 1)
		write_crowd(out, group);
	else
		write_party_name(out, headline, first);
	text_add(out, group->len > 1 ? ", each " : " ");
	scoped_text holders = { 0 };
	scoped_text last_holders = { 0 };
	write_holders(&holders, look, first);
	write_holders(&last_holders, look, vec_last(group));
	if (!same_string(holders.at, last_holders.at))
		text_truncate(&holders, 0);
	bool joins = holders.len && same_string(seen_kind(look, first), "join");
	text_add(out, look_description(first) ? "" : "is ");
	text_printable(out, joins ? "joins" : look_description(first) ?: state_words[first->sample.state]);
	if (holders.len)
		text_printf(out, "%s %s", joins ? "" : ",", holders.at);
	text_char(out, '\n');
	write_story(out, look->profile, first->sample.stack);
}

bool add_if_it_fits(struct headline *headline, const struct text *lines, bool is_last)
{
	bool fits = count_lines(lines->at) + !is_last <= headline_room(headline);
	text_add(headline->out, fits ? lines->at : "");
	return fits;
}

static bool are_alike(const struct look_thread *a, const struct look_thread *b)
{
	return a->sample.stack == b->sample.stack && look_description(a) == look_description(b) &&
	       (a->process == b->process || same_string(a->process->command, b->process->command));
}

static void mark_as_told(struct headline *headline, const struct seen_list *group)
{
	vec_push(&headline->told, group->at[0]);
	vec_each(seen, group)
		headline->is_told[(*seen)->thread->thread] = true;
}

void write_parties(struct headline *headline, const char *before, const struct seen_list *parties)
{
	struct seen_list groups[MAX_GROUPS] = { 0 };
	size_t count = 0, left_out = 0;
	vec_each(seen, parties) {
		if (headline->is_told[(*seen)->thread->thread])
			continue;
		size_t i = 0;
		while (i < count && !are_alike(groups[i].at[0], *seen))
			i++;
		count += i == count && count < MAX_GROUPS;
		if (i < count)
			vec_push(&groups[i], *seen);
		else
			left_out++;
	}
	for (size_t i = 0; i < count; i++) {
		scoped_text lines = { 0 };
		text_printf(&lines, "  %s", before);
		write_group(&lines, headline, &groups[i]);
		if (!add_if_it_fits(headline, &lines, i + 1 == count && !left_out))
			left_out += groups[i].len;
		else
			mark_as_told(headline, &groups[i]);
		vec_fini(&groups[i]);
	}
	if (left_out && headline_room(headline))
		text_printf(headline->out, "  and %zu more thread%s\n", left_out,
			    plural((int64_t)left_out));
}

void write_running_tests(struct headline *headline)
{
	scoped(map_fini) struct map named = { 0 };
	vec_each(seen, &headline->told) {
		// A process that a test has started belongs to that test.
		const struct process_row *process = (*seen)->process;
		while (!process->test && process->parent && process->parent < process->process)
			process = profile_process(headline->look->profile, process->parent);
		bool is_new = false;
		if (process->test && named.len < MAX_TESTS && headline_room(headline))
			map_number(&named, (uintptr_t)process->test, 0, &is_new);
		if (!is_new)
			continue;
		text_add(headline->out, "  in the test ");
		text_printable_cut(headline->out, process->test, 300);
		text_char(headline->out, '\n');
	}
}
