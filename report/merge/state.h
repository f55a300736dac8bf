// What the parts of a merge share.
#pragma once

#include "core/stack_builder.h"
#include "core/verdict.h"

// All that a merge has of one recording, and of its latest period.
struct merged_recording {
	const char *id; // NULL for one that is never joined with another
	size_t number, inputs;
	int64_t zero_ns, end_ns;
	VEC(struct span) spans;
	struct addresses processes; // their keys
	const char *mode;
	int64_t zero_utc_ns, last_look_ns, exit_status;
	enum verdict verdict;
	struct text last_findings;
};

// Where the rows of one input begin.
struct stretch_of_rows {
	int64_t start_ns;
	size_t number, first[TABLE_COUNT];
};

// Until the end, times count from the start of the first input, and may be negative.
struct merge {
	struct profile *profile;
	struct stack_builder builder;
	struct map hosts, modules, gpus, processes;
	struct map events; // of rocprof: the number of the first trace that has each
	size_t recordings, traces;
	size_t recorded_processes; // before those that only traces have
	bool has_merged_input;
	int64_t stray_offset_ns, stray_start_ns; // for traces whose times fit no recording
	int64_t zero_utc_ns;
	int64_t start_ns, end_ns, last_look_ns;
	int64_t rate_hz;
	VEC(struct merged_recording *) all;
	VEC(struct stretch_of_rows) stretches;
	struct map by_id, shared; // the second has the keys of rows that periods have in common
	bool has_periods;
};

// One input on its way in.
struct input {
	const struct profile *profile;
	struct merged_recording *recording; // NULL for a trace
	bool is_latest;			    // of that recording's periods so far
	int64_t offset_ns;
	int64_t *keys[TABLE_COUNT]; // for each keyed table, from its keys to those of the merge
};

void input_init(struct input *input, const struct profile *profile);
void input_fini(struct input *input);
// A copy of the row, with the merge's keys and times.
union any_row input_translate(const struct input *input, enum table_id id, const void *row);
void merge_copy_table(struct merge *merge, const struct input *input, enum table_id id);
// Each host's GPUs are kept once.
void merge_copy_gpus(struct merge *merge, struct input *input, int64_t host_if_unknown);
// Makes the timeline reach over that span.
void merge_cover(struct merge *merge, int64_t start_ns, int64_t end_ns);

// time_ns + offset_ns, kept far enough from overflow for any two results to be added.
int64_t time_moved(int64_t time_ns, int64_t offset_ns);
void row_move(const struct schema *schema, void *row, int64_t offset_ns);
