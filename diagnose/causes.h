// Says what a knot means.
#pragma once

#include "diagnose/knot.h"

// Adds the finding that the knot is, unless it may be a process that is merely idle. Of a thread
// that has not been checked, it assumes what would make a finding.
void explain_knot(const struct knot *knot, struct findings *findings);
