// The findings that need no graph: stopped and stuck threads, prompts, leaked descriptors
// and GPU work that stands still.
#pragma once

#include "diagnose/rule.h"

void find_stalls(const struct inquiry *inquiry);
