// Charges the kernels' time to the places that launched them. Only some launches have a stack.
#pragma once

#include "report/analysis/spots.h"

// Adds the time of each kernel that has any launch with a stack, and finishes the spots. Returns
// the time of all kernels.
int64_t spots_add_launches(struct spots *spots, const struct profile *profile);
