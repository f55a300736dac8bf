// Knows a finding again when it has become surer, or has other words or more threads: it is of the
// same kind, and has one of the same threads. The map of those that are known holds thread ids, and
// so serves for every profile of one recording.
#pragma once

#include "report/analysis/look.h"

void repeats_add(struct map *known, const struct profile *profile,
		 const struct finding_row *finding);
bool repeats_has(const struct map *known, const struct profile *profile,
		 const struct finding_row *finding);

// Takes those that are known out of the look's findings.
void repeats_drop(const struct map *known, struct look *look);

// Maps to 1 the key of each finding that was over by the last look, but for those that were only
// possible, and those that came back in another form.
void repeats_map_passed(const struct profile *profile, struct map *passed);
