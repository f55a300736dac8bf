// The findings that need no graph: stopped, stuck and spinning threads, prompts, leaked descriptors
// and GPU work that stands still.
#pragma once

#include "diagnose/rule.h"

void find_stalls(const struct inquiry *inquiry);
void find_spinning(const struct inquiry *inquiry);
