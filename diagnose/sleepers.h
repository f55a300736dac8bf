// What a knot means in which nothing is held: its threads wait to be woken, or for each other's
// end.
#pragma once

#include "diagnose/knot.h"

// That may be no more than an idle pool, so it adds a finding only with a sign that it is not.
void explain_sleepers(const struct knot *knot, struct findings *findings);
