// The head of every text report: the answer, in a few lines.
#include <ctype.h>
#include <inttypes.h>

#include "report/text/frame_text.h"
#include "report/text/look_text.h"
#include "report/text/ranks.h"

enum {
	MAX_ROWS = 12,
	MAX_BEHIND = 6,
	CELLS = 5
};

static void write_headline(struct text *out, const char *word, const char *certainty,
			   const char *sentence, bool colour)
{
	text_add(out, colour ? "\033[1m" : "");
	size_t start = out->len;
	text_printable(out, word ?: "unknown");
	for (size_t i = start; i < out->len; i++)
		out->at[i] = (char)toupper((unsigned char)out->at[i]);
	if (*certainty)
		text_printf(out, " (%s)", certainty);
	text_add(out, ": ");
	text_printable(out, sentence ?: "");
	text_add(out, colour ? "\033[0m\n" : "\n");
}

static bool is_join(const struct look *look, const struct look_thread *seen)
{
	return seen->waits.len && seen->waits.at[0].holder_process &&
	       same_string(profile_object(look->profile, seen->waits.at[0].object)->kind, "join");
}

static void fill_row(struct text cells[CELLS], const struct look *look,
		     const struct look_thread *seen)
{
	text_add(&cells[0], "thread ");
	write_thread_label(&cells[0], seen->thread);
	write_holders(&cells[2], look, seen);
	text_printable(&cells[1], is_join(look, seen) ? "joins" : look_description(seen) ?: state_words[seen->sample.state]);
	text_add(&cells[1], cells[2].len && !is_join(look, seen) ? "," : "");
	const struct frame_row *frame = stack_own_frame(look->profile, seen->sample.stack);
	if (!frame)
		return;
	text_add(&cells[3], "in ");
	frame_add_name(&cells[3], frame, 60);
	frame_add_place(&cells[4], frame);
}

static void write_rows(struct text *out, struct text (*rows)[CELLS], size_t count)
{
	static const size_t gaps[CELLS] = { 3, 1, 3, 3, 0 };
	size_t widths[CELLS] = { 0 };
	for (size_t row = 0; row < count; row++)
		for (size_t cell = 0; cell < CELLS; cell++)
			widths[cell] =
				MAX(widths[cell], utf8_length(text_string(&rows[row][cell])));
	for (size_t row = 0; row < count; row++) {
		text_add(out, "  ");
		for (size_t cell = 0; cell < CELLS; cell++) {
			size_t start = out->len;
			text_add(out, text_string(&rows[row][cell]));
			text_pad(out, start, widths[cell] + gaps[cell]);
			text_fini(&rows[row][cell]);
		}
		while (out->at[out->len - 1] == ' ')
			text_truncate(out, out->len - 1);
		text_char(out, '\n');
	}
}

enum role {
	PART_NONE,
	PART_INVOLVED,
	PART_BEHIND
};

// All its holders are stuck. For a holder that is a whole process, that is each of its threads.
static bool waits_behind(const struct look *look, const struct look_thread *seen,
			 const uint8_t *roles, const size_t *free_threads)
{
	vec_each(wait, &seen->waits)
		if (wait->holder_thread
			    ? !roles[wait->holder_thread]
			    : !wait->holder_process || free_threads[wait->holder_process])
			return false;
	return seen->waits.len > 0;
}

static void write_behind(struct text *out, const struct look *look, uint8_t *roles, size_t involved)
{
	scoped_free size_t *free_threads =
		must_calloc(look->profile->tables[TABLE_PROCESSES].len + 1, sizeof(*free_threads));
	vec_each(seen, &look->threads)
		if (seen->thread && !roles[seen->thread->thread] &&
		    (seen->sample.thread || same_string(seen->process->role, "holder")))
			free_threads[seen->process->process]++;
	size_t count = 0;
	for (size_t before = SIZE_MAX, passes = 0; before != count && passes < 100; passes++) {
		before = count;
		vec_each(seen, &look->threads) {
			if (!seen->thread || !seen->sample.thread || roles[seen->thread->thread] ||
			    !waits_behind(look, seen, roles, free_threads))
				continue;
			roles[seen->thread->thread] = PART_BEHIND;
			free_threads[seen->process->process]--;
			if (count++ >= MAX_BEHIND)
				continue;
			text_add(out, count > 1	     ? ", "
				      : involved > 1 ? "  stuck behind them: "
						     : "  stuck behind it: ");
			write_thread_label(out, seen->thread);
			text_add(out, " (");
			text_printable(out,
				       is_join(look, seen) ? "joins " : look_description(seen));
			if (is_join(look, seen))
				write_holders(out, look, seen);
			text_char(out, ')');
		}
	}
	if (count > MAX_BEHIND)
		text_printf(out, " and %zu more", count - MAX_BEHIND);
	text_add(out, count ? "\n" : "");
}

static void write_finding(struct text *out, const struct look *look,
			  const struct finding_row *finding, bool colour)
{
	write_headline(out, finding->kind, certainty_words[finding->certainty], finding->summary,
		       colour);
	if (same_string(finding->kind, "odd-rank")) {
		write_ranks(out, look);
		return;
	}
	scoped_free uint8_t *roles = must_calloc(look->threads.len, sizeof(*roles));
	struct text rows[MAX_ROWS][CELLS] = { 0 };
	size_t count = 0;
	const char *list = finding->threads;
	for (const struct thread_row *thread; (thread = profile_next_thread(look->profile, &list));
	     count++) {
		roles[thread->thread] = PART_INVOLVED;
		if (count < MAX_ROWS)
			fill_row(rows[count], look, &look->threads.at[thread->thread]);
	}
	write_rows(out, rows, MIN(count, MAX_ROWS));
	if (count > MAX_ROWS)
		text_printf(out, "  and %zu more threads\n", count - MAX_ROWS);
	if (!same_string(finding->kind, "crash"))
		write_behind(out, look, roles, count);
}

void write_findings(struct text *out, const struct look *look, bool colour)
{
	// In a merge, each of a thousand ranks may have found the same.
	size_t limit = same_string(profile_meta(look->profile, "mode"), "merge") ? 1 : SIZE_MAX;
	for (size_t i = 0, alike = 0; i < look->findings.len; i++) {
		const struct finding_row *finding = look->findings.at[i];
		if (alike++ < limit)
			write_finding(out, look, finding, colour);
		if (i + 1 < look->findings.len && look->findings.at[i + 1]->kind == finding->kind &&
		    look->findings.at[i + 1]->cause == finding->cause)
			continue;
		if (alike > limit)
			text_printf(out, "  and %zu more such, in findings.csv\n", alike - limit);
		alike = 0;
	}
}

void write_verdict(struct text *out, const struct look *look, bool colour)
{
	const char *verdict = profile_meta(look->profile, "verdict");
	int64_t status = profile_meta_integer(look->profile, "exit_status");
	char sentence[96] = "too little could be read to say more";
	bool is_core = same_string(profile_meta(look->profile, "mode"), "core");
	if (is_core && same_string(verdict, "running"))
		format_array(sentence, "a thread was at work when the core was written");
	else if (is_core && same_string(verdict, "waiting"))
		format_array(sentence, "every thread was waiting, and the core shows no cause");
	else if (same_string(verdict, "running"))
		format_array(sentence, "it is making progress");
	else if (same_string(verdict, "waiting"))
		format_array(sentence, "no progress, and no cause found");
	else if (same_string(verdict, "exited") && status > 128 && status <= 128 + 64)
		format_array(sentence, "it ended with status %" PRId64 " (%s)", status,
			     strsignal((int)status - 128));
	else if (same_string(verdict, "exited"))
		format_array(sentence, status >= 0 ? "it ended with status %" PRId64 : "it ended",
			     status);
	bool found_nothing = same_string(verdict, "waiting") || same_string(verdict, "unknown");
	table_each(diagnostic_row, note, &look->profile->tables[TABLE_DIAGNOSTICS])
		if (found_nothing && same_string(note->code, "out-of-descriptors"))
			format_array(sentence, "%s", note->message);
	if (!look->findings.len || !(same_string(look->findings.at[0]->kind, verdict) ||
				     (is_core && same_string(verdict, "exited"))))
		write_headline(out, verdict, "", sentence, colour);
	write_findings(out, look, colour);
	scoped_text ranks = { 0 };
	if (!look->findings.len || !same_string(vec_last(&look->findings)->kind, "odd-rank"))
		write_ranks(&ranks, look);
	if (ranks.len)
		text_printf(out, "Ranks, by where they are\n%s", ranks.at);
}
