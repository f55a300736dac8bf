// What the fuzzers share.
#pragma once

#include "core/io.h"
#include "core/profile.h"
#include "report/analysis/filter.h"
#include "report/analysis/look.h"
#include "report/analysis/window.h"
#include "report/formats/dump_json.h"
#include "report/merge/merge.h"
#include "report/output.h"
#include "report/text/diff.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

// Whatever a reader accepts, every writer must be able to write.
static inline void write_every_format(struct profile *profile)
{
	struct error err;
	if (!profile_check(profile, &err))
		abort();
	for (int format = FORMAT_ZIP; format < FORMAT_COUNT; format++) {
		scoped(output_close) struct output output;
		if (!output_open(&output, "/dev/null", (enum format)format, &err))
			abort();
		output_write(&output, profile, VIEW_WALL, &err);
	}
	scoped_text json = { 0 };
	write_dump_json(&json, profile);
	struct merge *merge = merge_new();
	merge_add_recording(merge, profile, "input", &err);
	scoped_profile *merged = merge_finish(merge);
	profile_keep_window(profile, MILLISECOND, 10 * MILLISECOND);
	if (!profile_check(merged, &err))
		abort();
	scoped(diff_fini) struct diff diff;
	diff_init(&diff, profile, merged, VIEW_WALL);
	write_diff_text(&json, &diff, SIZE_MAX);
}
