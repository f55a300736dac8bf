// A process's rank in a parallel job: the first of the launchers' variables in its environment.
#pragma once

#include "core/table.h"

// Each gives UNKNOWN if there is none.
int64_t rank_of_process(int pid);
int64_t rank_of_self(void);

// Whether psamp itself was started as one rank of several.
bool rank_self_is_one_of_several(void);
