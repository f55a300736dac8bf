// Several inputs of a merge may be periods of one recording, in any order. They then share their
// processes, threads, objects and findings, and the latest of them has the verdict.
#pragma once

#include "report/merge/state.h"

// Sets input->recording. If that has a period already, this also places the input in time.
void periods_find_recording(struct merge *merge, struct input *input);

// Once it is placed: whether the merge has some of its time already.
bool periods_overlap(const struct input *input);

// Before its rows are copied.
void periods_begin(struct merge *merge, struct input *input);

// For processes, then threads, then objects.
void periods_copy_table(struct merge *merge, struct input *input, enum table_id id);

// Returns its key. The row has the merge's keys and times.
int64_t periods_add_finding(struct merge *merge, const struct input *input,
			    const struct finding_row *row);

// Each period has the counts since the recording's start.
void periods_add_diagnostic(struct merge *merge, const struct input *input,
			    const struct diagnostic_row *row);

// For a merge that has this recording alone.
void periods_note_gaps(struct merge *merge, struct merged_recording *recording);

// Puts the rows in the order of time, and keeps of each recording's totals the latest.
void periods_finish(struct merge *merge);
