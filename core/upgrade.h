// Fills in what a recording of an earlier psamp lacks.
#pragma once

#include "core/profile.h"

// For a profile whose keys are valid.
void profile_upgrade(struct profile *profile);
