// The children, threads and tasks that had ended by the time of a look.
#pragma once

#include "report/analysis/look.h"

// An indented line for each, with failures first and equal ones told once. Returns how many lines.
size_t write_departures(struct text *out, const struct look *look, size_t max_lines);
