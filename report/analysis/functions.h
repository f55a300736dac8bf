#pragma once

#include "core/profile.h"

// Makes the table of functions afresh from the samples, hottest first.
void profile_total_functions(struct profile *profile);
