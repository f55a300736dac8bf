// A profile in speedscope's JSON format: each thread's samples in the order of time.
#pragma once

#include "core/spool.h"
#include "report/analysis/view.h"

void write_speedscope(struct spool *spool, const struct profile *profile, enum view view);
