#include "cli/salvage.h"

#include "cli/terminal.h"
#include "core/replay.h"

struct profile *salvage_journal(const struct journal *journal, const char *name,
				const struct debug_options *debug, int64_t most_stacks)
{
	static const struct debug_options none;
	struct profile *profile = journal_replay(journal, most_stacks);
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS])
		if (same_string(row->code, DAMAGED_JOURNAL))
			say("%s: %s", name, row->message);
	profile_rename(profile, debug ?: &none, debug && debug->dir_count);
	return profile;
}
