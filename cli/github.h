#pragma once

#include "core/profile.h"

// Under GitHub Actions, turns each finding into an annotation and a part of the step summary. So it
// does with what cut the command short, unless that is NULL or a finding explains it.
void github_report(const struct profile *profile, const char *cut_short_by);
