#include "cli/kept.h"

#include "cli/salvage.h"
#include "core/replay.h"
#include "report/analysis/period.h"
#include "report/merge/merge.h"

// Some 4 MB, and hundreds of findings unless the threads are thousands.
enum {
	MAX_ROWS_OF_FINDINGS = 40000
};

static const char *const suffixes[] = { ".partial", ".earlier.partial", ".findings" };

char *kept_path(const char *journal, enum kept_file which)
{
	const char *own =
		suffixes[ends_with(journal, suffixes[KEPT_EARLIER]) ? KEPT_EARLIER : KEPT_CURRENT];
	size_t length = strlen(journal) - (ends_with(journal, own) ? strlen(own) : 0);
	return must_format("%.*s%s", (int)length, journal, suffixes[which]);
}

// What does not fit is of another recording, which has had the same name.
static void add_part(struct merge *merge, const struct profile *part, const char *recording)
{
	struct error ignored;
	if (part && same_string(profile_meta(part, "recording"), recording))
		merge_add_recording(merge, part, "", &ignored);
}

static struct profile *join(const struct profile *first, const struct profile *second)
{
	struct merge *merge = merge_new();
	add_part(merge, first, profile_meta(first, "recording"));
	add_part(merge, second, profile_meta(first, "recording"));
	return merge_finish_periods(merge);
}

static struct profile *read_period(const struct kept *kept, const struct journal *journal,
				   int64_t most_stacks)
{
	return kept->salvaged ? salvage_journal(journal, kept->salvaged, kept->debug, most_stacks)
			      : journal_replay(journal, most_stacks);
}

struct profile *kept_join(const struct kept *kept)
{
	if (!kept->earlier)
		return read_period(kept, kept->current, kept->most_stacks);
	// The two share the limit.
	int64_t half = ((kept->most_stacks ?: journal_most_stacks(kept->earlier)) + 1) / 2;
	scoped_profile *earlier = read_period(kept, kept->earlier, half);
	scoped_profile *current = read_period(kept, kept->current, half);
	scoped_profile *looks = kept->findings ? join(kept->findings, NULL) : NULL;
	if (looks)
		profile_keep_looks(looks, profile_span(earlier).start_ns);
	// A psamp that is killed as a period begins may leave its journal empty.
	const char *recording =
		profile_meta(current, "recording") ?: profile_meta(earlier, "recording");
	struct merge *merge = merge_new();
	add_part(merge, looks, recording);
	add_part(merge, earlier, recording);
	add_part(merge, current, recording);
	return merge_finish_periods(merge);
}

void kept_add_finding(struct profile **findings, struct profile *taken)
{
	scoped_profile *look = taken;
	size_t rows = 0;
	for (int id = 0; *findings && id < TABLE_COUNT; id++)
		rows += (*findings)->tables[id].len;
	if (rows > MAX_ROWS_OF_FINDINGS) {
		profile_diagnose(
			*findings, "findings-dropped", (int64_t)look->tables[TABLE_FINDINGS].len,
			"--keep had no room left for a finding, so that one is kept only as long as its period is");
		return;
	}
	table_fini(&look->tables[TABLE_DIAGNOSTICS]);
	profile_keep_looks(look, FOREVER);
	scoped_profile *before = *findings;
	*findings = before ? join(before, look) : join(look, NULL);
}
