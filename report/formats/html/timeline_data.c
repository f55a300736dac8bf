#include "report/analysis/gpu.h"
#include "report/analysis/labels.h"
#include "report/analysis/view.h"
#include "report/formats/html/data.h"
#include "report/formats/json.h"

enum {
	MOST_BINS = 1024,
	FEWEST_BINS = 32,
	MAX_CELLS = 250000, // beyond this, the bins are made wider
	OPEN_CELLS = 8192,  // rows come roughly in the order of time, so few need be open at once
	MAX_SERIES = 256,
};

// All that one lane did in one way, evenly over a run of bins.
struct cell {
	int64_t lane, stack, activity, first_bin, last_bin;
	int64_t values[2]; // wall and CPU time; of GPU work, time and count; of a counter, sum and
			   // count
};

struct binner {
	const struct profile *profile;
	struct page_stacks *stacks;
	struct span span;
	int64_t bins;
	struct spool *spool; // NULL only to count
	VEC(struct cell) cells;
	struct map cell_numbers, lane_numbers, activity_numbers, series;
	struct text lanes, activities;
	size_t count;
};

static void flush(struct binner *binner)
{
	for (size_t i = 0; binner->spool && i < binner->cells.len; i++) {
		const struct cell *cell = &binner->cells.at[i];
		const int64_t numbers[] = { cell->lane,	     cell->stack,    cell->activity,
					    cell->first_bin, cell->last_bin, cell->values[0],
					    cell->values[1] };
		spool_drain(binner->spool);
		for (size_t j = 0; j < ARRAY_SIZE(numbers); j++) {
			if (binner->count + i + j)
				text_char(&binner->spool->text, ',');
			text_int(&binner->spool->text, numbers[j]);
		}
	}
	binner->count += binner->cells.len;
	binner->cells.len = 0;
	map_fini(&binner->cell_numbers);
}

static int64_t bin_of(const struct binner *binner, int64_t time_ns)
{
	double share = ((double)time_ns - (double)binner->span.start_ns) /
		       (double)MAX(binner->span.end_ns - binner->span.start_ns, 1);
	return MIN((int64_t)(MAX(MIN(share, 1), 0) * (double)binner->bins), binner->bins - 1);
}

static void add(struct binner *binner, struct cell cell, int64_t start_ns, int64_t span_ns)
{
	cell.first_bin = bin_of(binner, start_ns);
	cell.last_bin = bin_of(binner, sum_ns(start_ns, MAX(span_ns, 0) - 1));
	bool added;
	size_t number = map_number(
		&binner->cell_numbers, (uint64_t)cell.lane << 32 | (uint64_t)cell.stack,
		(uint64_t)(cell.activity << 32 | cell.first_bin << 16 | cell.last_bin), &added);
	if (added) {
		vec_push(&binner->cells, cell);
	} else {
		for (size_t i = 0; i < ARRAY_SIZE(cell.values); i++)
			vec_item(&binner->cells, number - 1)->values[i] = sum_ns(
				vec_item(&binner->cells, number - 1)->values[i], cell.values[i]);
	}
	if (binner->cells.len == OPEN_CELLS)
		flush(binner);
}

static int64_t number_of(struct map *numbers, uint64_t key1, uint64_t key2, bool *added)
{
	return (int64_t)map_number(numbers, key1, key2, added) - 1;
}

// Empties the title. Keys that do not apply are 0.
static void describe_lane(struct binner *binner, const char *kind, struct text *title,
			  const char *unit, int64_t process, int64_t thread)
{
	struct text *list = &binner->lanes;
	json_open(list, NULL, '{');
	json_string(list, "kind", kind);
	json_string(list, "title", title->len ? title->at : "?");
	json_string(list, "unit", unit);
	json_integer(list, "process", process);
	json_integer(list, "thread", thread);
	json_close(list, '}');
	text_fini(title);
}

// `kernel` is an index of the page's functions, or UNKNOWN.
static void describe_activity(struct binner *binner, const char *kind, const char *title,
			      const struct sample_row *sample, int64_t kernel)
{
	struct text *list = &binner->activities;
	json_open(list, NULL, '{');
	json_string(list, "kind", kind);
	json_string(list, "title", title && *title ? title : "?");
	json_string(list, "unwind", sample ? unwind_words[sample->unwind] : NULL);
	json_boolean(list, "idle", sample && sample->idle > 0);
	json_integer(list, "kernel", kernel);
	json_close(list, '}');
}

static void add_sample(struct binner *binner, const struct sample_row *sample)
{
	const struct profile *profile = binner->profile;
	const struct thread_row *thread = profile_thread(profile, sample->thread);
	struct cell cell = { .values = { view_weight_ns(profile, sample, VIEW_WALL),
					 view_weight_ns(profile, sample, VIEW_CPU) } };
	if (!cell.values[0] && !cell.values[1])
		return;
	cell.stack = page_stacks_number(binner->stacks, sample);
	bool added;
	scoped_text title = { 0 };
	cell.lane =
		number_of(&binner->lane_numbers, TABLE_THREADS, (uint64_t)sample->thread, &added);
	if (added) {
		write_thread_title(&title, profile, thread);
		describe_lane(binner, "thread", &title, NULL, thread->process, thread->thread);
	}
	cell.activity = number_of(
		&binner->activity_numbers,
		(uint64_t)((sample->idle > 0) << 16 | sample->state << 8 | sample->unwind),
		(uintptr_t)sample->syscall, &added);
	if (added) {
		write_state_title(&title, sample->state, sample->syscall);
		describe_activity(binner, state_words[sample->state], title.at, sample, UNKNOWN);
	}
	add(binner, cell, sample->time_ns, sample->duration_ns);
}

static void add_gpu_work(struct binner *binner, int64_t lane, const char *name, int64_t kernel,
			 int64_t start_ns, int64_t end_ns)
{
	bool added;
	struct cell cell = { .lane = lane, .values = { end_ns - start_ns, 1 } };
	cell.activity = number_of(&binner->activity_numbers, UINT64_MAX - (kernel == UNKNOWN),
				  (uintptr_t)name, &added);
	if (added)
		describe_activity(binner, "gpu", "GPU work", NULL, kernel);
	add(binner, cell, start_ns, end_ns - start_ns);
}

static void add_gpu_lanes(struct binner *binner)
{
	const struct profile *profile = binner->profile;
	struct text title = { 0 };
	bool added;
	table_scan_each(gpu_kernel_row, kernel, &profile->tables[TABLE_GPU_KERNELS]) {
		if (!kernel_duration_ns(kernel))
			continue;
		int64_t lane = number_of(
			&binner->lane_numbers,
			(uint64_t)(kernel->process << 36 | kernel->gpu << 8 | TABLE_GPU_KERNELS),
			(uint64_t)kernel->queue, &added);
		if (added) {
			write_queue_title(&title, profile, kernel);
			describe_lane(binner, "kernels", &title, NULL, kernel->process, 0);
		}
		add_gpu_work(
			binner, lane, kernel->kernel,
			(int64_t)function_index_kernel(&binner->stacks->functions, kernel->kernel),
			kernel->start_ns, kernel->end_ns);
	}
	table_scan_each(gpu_copy_row, copy, &profile->tables[TABLE_GPU_COPIES]) {
		if (copy->start_ns < 0 || copy->end_ns <= copy->start_ns)
			continue;
		int64_t lane = number_of(&binner->lane_numbers, TABLE_GPU_COPIES, 0, &added);
		if (added) {
			text_add(&title, "GPU copies");
			describe_lane(binner, "copies", &title, NULL, 0, 0);
		}
		add_gpu_work(binner, lane, copy->direction, UNKNOWN, copy->start_ns, copy->end_ns);
	}
}

static bool only_grows(const char *name)
{
	return name && (ends_with(name, "_faults") || ends_with(name, "_switches") ||
			same_string(name, "cpu_time") || same_string(name, "cpu_throttled") ||
			same_string(name, "read") || same_string(name, "written"));
}

static void add_counter(struct binner *binner, const struct counter_row *counter)
{
	bool added;
	uint64_t series = counter_series(&binner->series, counter, &added);
	if (counter->value < 0 || (series > MAX_SERIES && !same_string(counter->scope, "gpu")))
		return;
	struct cell cell = { .lane = number_of(&binner->lane_numbers, TABLE_COUNTERS, series,
					       &added),
			     .values = { counter->value, 1 } };
	struct text title = { 0 };
	if (added) {
		write_counter_title(&title, binner->profile, counter);
		const struct process_row *process = counter_process(binner->profile, counter);
		describe_lane(binner, only_grows(counter->name) ? "total" : "level", &title,
			      counter->unit, process ? process->process : 0, 0);
	}
	add(binner, cell, counter->time_ns, 0);
}

static size_t add_all(struct binner *binner)
{
	const struct profile *profile = binner->profile;
	binner->count = 0;
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES])
		add_sample(binner, sample);
	add_gpu_lanes(binner);
	table_scan_each(counter_row, counter, &profile->tables[TABLE_COUNTERS])
		add_counter(binner, counter);
	flush(binner);
	return binner->count;
}

void write_timeline_data(struct spool *spool, struct page_stacks *stacks)
{
	const struct profile *profile = stacks->ownership.profile;
	const struct table *tables = profile->tables;
	struct binner binner = { .profile = profile,
				 .stacks = stacks,
				 .span = profile_span(profile),
				 .bins = MOST_BINS };
	size_t rows = tables[TABLE_SAMPLES].len + tables[TABLE_GPU_KERNELS].len +
		      tables[TABLE_GPU_COPIES].len + tables[TABLE_COUNTERS].len;
	for (size_t count; rows > MAX_CELLS && binner.bins > FEWEST_BINS &&
			   (count = add_all(&binner)) > MAX_CELLS;)
		binner.bins =
			MAX(binner.bins / (count > 2 * (size_t)MAX_CELLS ? 4 : 2), FEWEST_BINS);
	struct text *out = &spool->text;
	json_integer(out, "start", binner.span.start_ns);
	json_integer(out, "end", binner.span.end_ns);
	json_integer(out, "bins", binner.bins);
	json_open(out, "cells", '[');
	binner.spool = spool;
	add_all(&binner);
	text_printf(out, "], \"lanes\": [%s], \"activities\": [%s]", text_string(&binner.lanes),
		    text_string(&binner.activities));
	vec_fini(&binner.cells);
	map_fini(&binner.lane_numbers);
	map_fini(&binner.activity_numbers);
	map_fini(&binner.series);
	text_fini(&binner.lanes);
	text_fini(&binner.activities);
}
