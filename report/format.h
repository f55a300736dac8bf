// The kinds of file that a profile can be written as.
#pragma once

#include "core/spool.h"
#include "report/analysis/view.h"

enum format {
	FORMAT_FROM_NAME,
	FORMAT_ZIP,
	FORMAT_SVG,
	FORMAT_HTML,
	FORMAT_FOLDED,
	FORMAT_PERFETTO,
	FORMAT_PPROF,
	FORMAT_SPEEDSCOPE,
	FORMAT_TEXT,
	FORMAT_COUNT
};

extern const char *const format_words[FORMAT_COUNT + 1]; // ends in NULL
extern const char *const format_extensions[FORMAT_COUNT];

// By its extension, and else zip.
enum format format_of_name(const char *path);
// Any but a zip. The profile's totals must be up to date.
void write_format(struct spool *spool, enum format format, const struct profile *profile,
		  enum view view);
