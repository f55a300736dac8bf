#include "report/text/answers/answers.h"

#include "report/analysis/period.h"
#include "report/text/answers/sheet.h"
#include "report/text/parties_text.h"

static size_t lines_of(const struct answer_part *part)
{
	size_t count = answer_part_has_heading(part);
	vec_each(answer, &part->answers)
		count += count_lines(text_string(&answer->lines));
	return count;
}

// Each part keeps its first answer. Of the others, those of the longest part go first.
static void fit(struct answers *answers, size_t most_lines)
{
	for (;;) {
		struct answer_part *longest = NULL;
		size_t lines = 0;
		vec_each(part, answers) {
			lines += lines_of(part);
			if (part->heading && !part->stays_whole && part->answers.len > 1 &&
			    (!longest || lines_of(part) >= lines_of(longest)))
				longest = part;
		}
		if (lines <= most_lines || !longest)
			return;
		text_fini(&longest->answers.at[--longest->answers.len].lines);
	}
}

static void tell_profile(struct sheet *sheet)
{
	tell_ranks(sheet);
	tell_time(sheet);
	bool waits_first =
		sheet->holdups.len && sheet->holdups.at[0].time_ns > sheet->budget.cpu_ns;
	if (waits_first)
		tell_waits(sheet);
	bool commands_first = is_shared_among_commands(sheet);
	if (commands_first)
		tell_commands(sheet);
	tell_code(sheet);
	tell_jit(sheet);
	if (!commands_first && !sheet->compares_ranks)
		tell_commands(sheet);
	if (!waits_first)
		tell_waits(sheet);
	tell_episodes(sheet);
	tell_kernel(sheet);
	tell_memory(sheet);
	tell_idle(sheet);
}

void answers_find(struct answers *answers, const struct profile *profile, size_t most_lines)
{
	struct sheet sheet = { profile, answers, .span_ns = profile_length_ns(profile) };
	*answers = (struct answers){ 0 };
	scoped_free bool *is_selected = sheet.is_selected =
		must_calloc(profile->tables[TABLE_THREADS].len + 1, sizeof(bool));
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES])
		is_selected[sample->thread] |= sample->duration_ns > 1;
	ownership_init(&sheet.ownership, profile);
	resting_places_init(&sheet.places, profile);
	sheet.budget = budget_of(&sheet.places);
	// A GPU's parts bring most of their room with them.
	tell_gpu(&sheet);
	vec_each(part, answers)
		most_lines += lines_of(part) * 2 / 3;
	if (profile_meta_integer(profile, "rate_hz") == 0) {
		tell_episodes(&sheet);
	} else if (profile->tables[TABLE_SAMPLES].len) {
		holdups_find(&sheet.holdups, &sheet.places, &sheet.ownership);
		commands_find(&sheet.commands, &sheet.places);
		tell_profile(&sheet);
	}
	fit(answers, most_lines);
	vec_fini(&sheet.holdups);
	commands_fini(&sheet.commands);
	resting_places_fini(&sheet.places);
	ownership_fini(&sheet.ownership);
}

void answers_fini(struct answers *answers)
{
	vec_each(part, answers) {
		vec_each(answer, &part->answers)
			text_fini(&answer->lines);
		vec_fini(&part->answers);
	}
	vec_fini(answers);
}

void write_answers(struct text *out, const struct answers *answers)
{
	vec_each(part, answers) {
		if (answer_part_has_heading(part))
			text_printf(out, "%s\n", part->heading);
		vec_each(answer, &part->answers)
			text_add(out, text_string(&answer->lines));
	}
}
