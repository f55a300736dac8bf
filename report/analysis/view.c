#include "report/analysis/view.h"

#include "core/verdict.h"

const char *const view_words[] = { "wall", "cpu", "blocked", "gpu", "active", NULL };
const char *const view_titles[] = { "Wall time", "CPU time", "Blocked time", "GPU time",
				    "Active time" };

enum view picture_view(const struct profile *profile)
{
	enum verdict verdict = verdict_named(profile_meta(profile, "verdict"));
	bool is_hang = verdict != VERDICT_RUNNING && verdict != VERDICT_EXITED &&
		       verdict != VERDICT_UNKNOWN;
	return is_hang ? VIEW_WALL : VIEW_ACTIVE;
}
