// Makes findings of the knots of the wait graph, and says how sure each is.
//
// A finding is proved only if every holder was read from the target or the kernel, no wait in it
// can time out, and none of its threads has been on a CPU from before its holders were read until
// after.
#pragma once

#include "diagnose/rule.h"

void find_knots(const struct inquiry *inquiry);
