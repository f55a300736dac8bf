// A stack, with one frame on each line.
#pragma once

#include "report/analysis/look.h"

// Unless `in_full`, it leaves out the plumbing of runtimes.
void write_frame_list(struct text *out, const struct look *look, int64_t stack, bool in_full);
