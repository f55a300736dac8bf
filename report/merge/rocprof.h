// Reads rocprof's output: results.json, and the CSV files of its versions 1, 2 and 3.
#pragma once

#include "core/profile.h"
#include "core/reader.h"

// The trace is a profile with no host, whose times are those of CLOCK_BOOTTIME. Its meta table has
// the first and the last of them, as start_ns and end_ns. The caller owns it; NULL on failure.
struct profile *rocprof_read(struct byte_source source, const char *name,
			     void (*demangle)(struct text *out, const char *name),
			     struct error *err);
