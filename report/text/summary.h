// The verdict, where the time went, and what could not be seen.
#pragma once

#include "core/map.h"
#include "report/text/answers/parts.h"

struct summary_options {
	bool full; // as in summary.txt: longer lists, and the stacks of the last look
	bool with_stacks;
	// Findings that have been printed, as repeats.h keeps them, or NULL: those that may still
	// last, and all.
	const struct map *told, *ever_told;
	bool colour;
	const struct answers *answers; // if they have been found already
};

// The profile's totals must be up to date.
void write_summary(struct text *out, const struct profile *profile, struct summary_options options);
// Its last part alone: a line for each thing that psamp could not see, or did.
void write_unseen_list(struct text *out, const struct profile *profile);
