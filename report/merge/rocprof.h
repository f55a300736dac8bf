// Reads rocprof's output: rocprofv3's database, results.json, and the CSV files of its versions 1,
// 2 and 3.
//
// A trace is a profile whose times are those of CLOCK_BOOTTIME. Its meta table has the first and
// the last of them, as start_ns and end_ns, unless it has only counters without times. It has a
// host only if its file names one.
#pragma once

#include "core/profile.h"

typedef void demangler(struct text *out, const char *name);

struct trace_visitor {
	demangler *demangle;
	// Borrows the trace. `path` is that of its first file.
	void (*trace)(const struct profile *trace, const char *path, void *context);
	void *context;
	// Told why, of each file that was found in a folder and cannot be read.
	void (*skipped)(const char *why);
};

// Visits a trace for each process in a rocpd database, or none if any of it cannot be read. The
// errnum is ENOMSG if it is some other database.
bool rocpd_read(const char *path, const struct trace_visitor *visitor, struct error *err);
