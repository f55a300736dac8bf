#include "report/analysis/window.h"

#include "report/analysis/idle.h"
#include "report/analysis/labels.h"

void window_init(struct window *window, const struct profile *profile, int64_t from_ns,
		 int64_t to_ns)
{
	*window = (struct window){ .profile = profile, .from_ns = from_ns, .to_ns = to_ns };
	vec_push(&window->looks_ns,
		 (uint64_t)MAX(profile_meta_integer(profile, "last_look_ns"), 0));
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES])
		vec_push(&window->looks_ns, (uint64_t)MAX(process->last_look_ns, 0));
	table_each(finding_row, finding, &profile->tables[TABLE_FINDINGS])
		vec_push(&window->looks_ns, (uint64_t)MAX(finding->time_ns, 0));
	vec_sort(&window->looks_ns, compare_leading_u64);
}

void window_fini(struct window *window)
{
	vec_fini(&window->looks_ns);
}

// The next look after *time_ns and up to end_ns that lies outside the window.
static bool next_look(const struct window *window, int64_t *time_ns, int64_t end_ns)
{
	size_t index = vec_count_up_to(&window->looks_ns, (uint64_t)*time_ns);
	if (index < window->looks_ns.len && (int64_t)window->looks_ns.at[index] > window->from_ns)
		index = vec_count_up_to(&window->looks_ns, (uint64_t)MAX(*time_ns, window->to_ns));
	*time_ns = index < window->looks_ns.len ? (int64_t)window->looks_ns.at[index] : 0;
	return *time_ns && *time_ns <= end_ns;
}

static int64_t part_of(int64_t value, double share)
{
	return share >= 1 || value < 0 ? value : (int64_t)((double)value * share + 0.5);
}

// CPU time that no sample saw stands at the thread's end, and may have been used at any time
// before. Any other row without a length adds to a sample of about its own time.
static void cut_unplaced_cpu(const struct window *window, struct sample_row row, struct table *kept)
{
	const struct frame_row *leaf = profile_leaf(window->profile, row.stack);
	bool is_unseen =
		row.unwind == UNWIND_NONE && !(leaf && same_string(leaf->function, "[kernel]"));
	int64_t end_ns = MAX(row.time_ns, 0);
	int64_t start_ns = MIN(MAX(profile_thread(window->profile, row.thread)->start_ns,
				   profile_span(window->profile).start_ns),
			       end_ns);
	start_ns = is_unseen ? start_ns : end_ns;
	row.time_ns = MIN(end_ns, window->to_ns);
	int64_t inside_ns = row.time_ns - MAX(start_ns, window->from_ns);
	if (inside_ns < (end_ns > start_ns))
		return;
	row.cpu_ns =
		part_of(row.cpu_ns,
			end_ns > start_ns ? (double)inside_ns / (double)(end_ns - start_ns) : 1);
	table_append(kept, &row);
}

static void cut_sample(const struct window *window, const struct sample_row *sample,
		       struct table *kept)
{
	int64_t start_ns = MAX(sample->time_ns, 0), end_ns = sum_ns(start_ns, sample->duration_ns);
	struct sample_row row = *sample;
	row.time_ns = MAX(start_ns, window->from_ns);
	row.duration_ns = MIN(end_ns, window->to_ns) - row.time_ns;
	if (end_ns == start_ns) {
		cut_unplaced_cpu(window, *sample, kept);
	} else if (row.duration_ns > 0) {
		double share = (double)row.duration_ns / (double)(end_ns - start_ns);
		row.cpu_ns = part_of(row.cpu_ns, share);
		row.count = part_of(row.count, share);
		table_append(kept, &row);
	}
	for (int64_t look_ns = start_ns; next_look(window, &look_ns, end_ns);) {
		row.time_ns = look_ns - 1;
		row.duration_ns = 1;
		row.cpu_ns = row.count = 0;
		table_append(kept, &row);
	}
}

static void cut_wait(const struct window *window, const struct wait_row *wait, struct table *kept)
{
	struct wait_row row = *wait;
	row.start_ns = MAX(wait->start_ns, window->from_ns);
	row.end_ns = MIN(wait->end_ns, window->to_ns);
	if (row.end_ns > row.start_ns)
		table_append(kept, &row);
	for (row.end_ns = MAX(wait->start_ns, 0); next_look(window, &row.end_ns, wait->end_ns);) {
		row.start_ns = row.end_ns - 1;
		table_append(kept, &row);
	}
}

// Other rows are kept if their times reach into the window.
static bool touches(const struct window *window, const struct schema *schema, const void *row)
{
	int64_t first_ns = FOREVER, last_ns = UNKNOWN;
	for (size_t i = 0; i < schema->column_count; i++) {
		const struct column *column = &schema->columns[i];
		if (!column->is_instant)
			continue;
		int64_t time_ns = *cell_integer(row, column);
		bool is_submit = same_string(column->name, "submit_ns");
		first_ns = time_ns == UNKNOWN			   ? first_ns
			   : same_string(column->name, "start_ns") ? time_ns
								   : MIN(first_ns, time_ns);
		last_ns = is_submit ? last_ns : time_ns == UNKNOWN ? FOREVER : time_ns;
	}
	return first_ns < window->to_ns && last_ns >= window->from_ns;
}

static void cut_other(const struct window *window, const struct schema *schema, const void *row,
		      struct table *kept)
{
	union any_row copy;
	memcpy(&copy, row, schema->row_size);
	for (const struct column *column = schema->columns;
	     column < schema->columns + schema->column_count; column++) {
		int64_t *time_ns = cell_integer(&copy, column);
		if (column->is_instant && *time_ns != UNKNOWN)
			*time_ns = MIN(MAX(*time_ns, window->from_ns), window->to_ns);
	}
	table_append(kept, &copy);
}

void window_cut(const struct window *window, enum table_id id, const void *row, struct table *kept)
{
	if (id == TABLE_SAMPLES)
		cut_sample(window, row, kept);
	else if (id == TABLE_WAITS)
		cut_wait(window, row, kept);
	else if (touches(window, &table_schemas[id], row))
		cut_other(window, &table_schemas[id], row, kept);
}

// A counter has no rows while it stays the same, so it needs one at each edge that lies there.
static void add_counters_at_edges(struct profile *profile, int64_t from_ns, int64_t to_ns)
{
	struct table *counters = &profile->tables[TABLE_COUNTERS], all;
	table_init(&all, counters->schema);
	scoped(map_fini) struct map numbers = { 0 };
	scoped_vec VEC(struct counter_row) latest = { 0 };
	table_scan_each(counter_row, counter, counters) {
		bool is_first;
		size_t series = counter_series(&numbers, counter, &is_first);
		vec_extend(&latest, series);
		struct counter_row *last = vec_item(&latest, series - 1);
		const int64_t edges_ns[] = { from_ns, to_ns - 1 };
		for (size_t i = 0; !is_first && i < ARRAY_SIZE(edges_ns); i++) {
			if (last->value != counter->value || last->time_ns >= edges_ns[i] ||
			    counter->time_ns <= edges_ns[i])
				continue;
			last->time_ns = edges_ns[i];
			table_append(&all, last);
		}
		table_append(&all, counter);
		*last = *counter;
	}
	table_replace(counters, &all);
}

void profile_keep_window(struct profile *profile, int64_t from_ns, int64_t to_ns)
{
	profile_mark_idle(profile);
	add_counters_at_edges(profile, from_ns, to_ns);
	scoped(window_fini) struct window window;
	window_init(&window, profile, from_ns, to_ns);
	for (int id = 0; id < TABLE_COUNT; id++) {
		if (!table_schemas[id].streamed)
			continue;
		struct table kept;
		table_init(&kept, &table_schemas[id]);
		struct table_scan scan = { .table = &profile->tables[id] };
		for (const void *row; (row = table_scan_next(&scan));)
			window_cut(&window, (enum table_id)id, row, &kept);
		table_replace(&profile->tables[id], &kept);
	}
	struct span span = profile_span(profile);
	profile_set_meta_integer(profile, "from_ns", MAX(span.start_ns, from_ns));
	profile_set_meta_integer(profile, "to_ns", MIN(span.end_ns, to_ns));
}
