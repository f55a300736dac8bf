#include "report/filter.h"

#include <regex.h>

struct selection {
	bool *threads, *involved, *included, *excluded; // by key
};

bool filter_check_pattern(const char *pattern, struct error *err)
{
	regex_t regex;
	int status = regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB);
	if (status == 0) {
		regfree(&regex);
		return true;
	}
	char why[128];
	regerror(status, &regex, why, sizeof(why));
	return fail(err, 0, "%s", why);
}

static bool matches(const regex_t *regex, const char *string)
{
	return regexec(regex, string ? string : "", 0, NULL, 0) == 0;
}

// For each key of the table of threads or stacks, whether it matches; all are `otherwise` with no
// pattern.
static bool *match_all(const struct profile *profile, enum table_id id, const char *pattern,
		       bool otherwise)
{
	size_t count = profile->tables[id].len;
	bool *result = must_calloc(count + 1, sizeof(*result));
	regex_t regex;
	if (!pattern || regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB) != 0)
		return memset(result, otherwise, count + 1);
	for (int64_t key = 1; (size_t)key <= count; key++) {
		const struct frame_row *frame =
			id == TABLE_STACKS ? profile_leaf(profile, key) : NULL;
		if (frame)
			result[key] =
				result[profile_stack(profile, key)->parent] ||
				matches(&regex, frame->function) ||
				(frame->module &&
				 matches(&regex,
					 path_base(profile_frame_module(profile, frame) ?: "")));
		else
			result[key] = matches(&regex, profile_thread(profile, key)->name);
	}
	regfree(&regex);
	return result;
}

static bool is_selected(const struct selection *selection, int64_t thread, int64_t stack)
{
	return selection->involved[thread] ||
	       (selection->threads[thread] && selection->included[stack] &&
		!selection->excluded[stack]);
}

static bool keep_sample(void *row, void *selection)
{
	const struct sample_row *sample = row;
	return is_selected(selection, sample->thread, sample->stack);
}

static bool keep_wait(void *row, void *selection)
{
	const struct wait_row *wait = row;
	return is_selected(selection, wait->thread, wait->stack);
}

void profile_filter(struct profile *profile, const struct filter *filter)
{
	if (!filter->threads && !filter->include && !filter->exclude)
		return;
	scoped_free bool *threads = match_all(profile, TABLE_THREADS, filter->threads, true);
	scoped_free bool *involved = match_all(profile, TABLE_THREADS, NULL, false);
	scoped_free bool *included = match_all(profile, TABLE_STACKS, filter->include, true);
	scoped_free bool *excluded = match_all(profile, TABLE_STACKS, filter->exclude, false);
	table_each(finding_row, finding, &profile->tables[TABLE_FINDINGS]) {
		const char *list = finding->threads;
		for (const struct thread_row *thread;
		     (thread = profile_next_thread(profile, &list));)
			involved[thread->thread] = true;
	}
	struct selection selection = { threads, involved, included, excluded };
	table_rewrite(&profile->tables[TABLE_SAMPLES], keep_sample, &selection);
	table_rewrite(&profile->tables[TABLE_WAITS], keep_wait, &selection);
}
