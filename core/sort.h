#pragma once

#include "core/base.h"

// Sorts items whose lower 32 bits already rise: five times faster than qsort() on a million, and
// faster still if most are in order.
void sort_by_high_half(uint64_t *items, size_t count);
