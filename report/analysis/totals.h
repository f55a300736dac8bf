#pragma once

#include "core/profile.h"

// Brings all that is derived from other tables up to date, as every output needs.
void profile_total(struct profile *profile);
