#include "cli/salvage.h"

#include "core/replay.h"

struct profile *salvage_journal(const struct journal *journal, const struct debug_options *debug)
{
	static const struct debug_options none;
	struct profile *profile = journal_replay(journal);
	profile_rename(profile, debug ?: &none, debug && debug->dir_count);
	return profile;
}
