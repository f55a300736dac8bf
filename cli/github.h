#pragma once

#include "core/profile.h"

// Under GitHub Actions, turns each finding, and a timeout without one, into an annotation and a
// part of the step summary. Elsewhere it does nothing.
void github_report(const struct profile *profile, bool timed_out);
