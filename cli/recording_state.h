// A recording that is under way. recording.h works on it, and failure.h saves what it can of it.
#pragma once

#include "cli/delivery.h"
#include "cli/journal_file.h"
#include "cli/options.h"
#include "report/output.h"
#include "sampler/sampler.h"

struct recording {
	const struct settings *settings;
	int text_fd; // where findings and the summary go
	struct sampler *sampler;
	struct output output; // not for `dump`
	struct journal journal;
	struct journal_file file;
	atomic_bool is_followed; // the journal, by a producer or by its spare
	struct flight *flight;	 // not for `dump`
	struct delivery delivery;
	struct producer *producer; // only with --perfetto-backend system
	int64_t start_ns, next_progress_ns;
	bool looked, finished, stuck, saved, drops_dumps;
	bool failed_on;		 // --fail-on is met
	struct profile *profile; // after recording_collect()
	struct sampler_event stalled;
	// The findings that have been printed, in the way of report/analysis/repeats.h: those that
	// may still last, and all.
	struct map told, ever_told;
	struct text printed_place;
	struct text interruption; // what a second INT prints
};
