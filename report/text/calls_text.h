// Traced calls as text: in the summary, in a dump and in a comparison.
#pragma once

#include "report/analysis/calls.h"
#include "report/analysis/look.h"

// Each adds nothing if nothing was traced.
void write_calls_summary(struct text *out, const struct look *look, size_t limit);

// The calls that the thread was in at the look, the innermost first, on lines that start with
// `indent`. With `names_thread`, it says whose they are.
void write_open_calls(struct text *out, const struct look *look, const struct look_thread *seen,
		      const char *indent, bool names_thread);

// One of the row's times, in ten columns.
void write_call_time(struct text *out, const struct call_row *row, int64_t time_ns);
