// One screen of `psamp top`: the verdict, the threads and the hottest functions.
#pragma once

#include "core/profile.h"

// The profiles are of consecutive stretches of time, the latest last, with their functions
// totalled.
void write_top(struct text *out, struct profile *const *profiles, size_t count, size_t rows);
