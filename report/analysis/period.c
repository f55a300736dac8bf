#include "report/analysis/period.h"

#include "report/analysis/window.h"

void profile_list_parts(const struct profile *profile, struct spans *parts)
{
	struct span rest = profile_span(profile);
	const char *list = profile_meta(profile, "gaps") ?: "";
	for (char *end;; list = end) {
		int64_t from_ns = strtoll(list, &end, 10), to_ns = strtoll(end, &end, 10);
		if (end == list || from_ns >= rest.end_ns)
			break;
		if (from_ns > rest.start_ns)
			vec_push(parts, { rest.start_ns, from_ns });
		rest.start_ns = MIN(MAX(MAX(from_ns, to_ns), rest.start_ns), rest.end_ns);
	}
	vec_push(parts, rest);
}

int64_t profile_length_ns(const struct profile *profile)
{
	scoped_vec struct spans parts = { 0 };
	profile_list_parts(profile, &parts);
	int64_t length_ns = 0;
	vec_each(part, &parts)
		length_ns += part->end_ns - part->start_ns;
	return length_ns;
}

struct edit {
	const struct schema *schema;
	int64_t time_ns;
};

// FOREVER if it has none.
static int64_t earliest_time_ns(const struct schema *schema, const void *row)
{
	int64_t earliest_ns = FOREVER;
	schema_each(column, schema)
	{
		if (column->is_instant && *cell_integer(row, column) >= 0)
			earliest_ns = MIN(earliest_ns, *cell_integer(row, column));
	}
	return earliest_ns;
}

static bool move_back(void *row, void *context)
{
	const struct edit *edit = context;
	schema_each(column, edit->schema)
	{
		int64_t *time_ns = cell_integer(row, column);
		if (column->is_instant && *time_ns >= 0)
			*time_ns = MAX(*time_ns - edit->time_ns, 0);
	}
	return true;
}

static void move_meta_back(struct profile *profile, const char *key, int64_t span_ns)
{
	if (profile_meta(profile, key))
		profile_set_meta_integer(profile, key,
					 MAX(profile_meta_integer(profile, key) - span_ns, 0));
}

void profile_start_with_period(struct profile *profile)
{
	static const enum table_id may_begin_earlier[] = { TABLE_GPU_KERNELS, TABLE_GPU_COPIES,
							   TABLE_RANGES };
	int64_t zero_ns = profile_span(profile).start_ns;
	for (size_t i = 0; zero_ns && i < ARRAY_SIZE(may_begin_earlier); i++) {
		struct table_scan scan = { .table = &profile->tables[may_begin_earlier[i]] };
		for (const void *row; (row = table_scan_next(&scan));)
			zero_ns = MIN(zero_ns, earliest_time_ns(scan.table->schema, row));
	}
	if (!zero_ns)
		return;
	for (int id = 0; id < TABLE_COUNT; id++)
		table_rewrite(&profile->tables[id], move_back,
			      &(struct edit){ &table_schemas[id], zero_ns });
	table_each(host_row, host, &profile->tables[TABLE_HOSTS])
		host->boottime_at_zero_ns = sum_ns(host->boottime_at_zero_ns, zero_ns);
	static const char *const times[] = { "duration_ns", "last_look_ns", "from_ns" };
	for (size_t i = 0; i < ARRAY_SIZE(times); i++)
		move_meta_back(profile, times[i], zero_ns);
	profile_set_start_utc(profile, sum_ns(profile_start_utc_ns(profile), zero_ns));
	profile_set_meta_integer(profile, "period_start_ns", zero_ns);
}

static bool is_up_to(void *row, void *context)
{
	const struct edit *edit = context;
	const struct column *when = edit->schema->columns;
	while (!when->is_instant)
		when++;
	// A look's samples and waits begin a nanosecond before it.
	return *cell_integer(row, when) <= edit->time_ns - edit->schema->streamed;
}

void profile_keep_looks(struct profile *profile, int64_t until_ns)
{
	static const enum table_id of_looks[] = { TABLE_FINDINGS,  TABLE_SAMPLES, TABLE_WAITS,
						  TABLE_TASKS,	   TABLE_LOCALS,  TABLE_DEPARTURES,
						  TABLE_OPEN_CALLS };
	profile_keep_window(profile, -1, -1);
	for (size_t i = 0; i < ARRAY_SIZE(of_looks); i++)
		table_rewrite(&profile->tables[of_looks[i]], is_up_to,
			      &(struct edit){ &table_schemas[of_looks[i]], until_ns });
	table_fini(&profile->tables[TABLE_CONNECTIONS]);
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS])
		thread->cpu_ns = thread->system_ns = thread->runqueue_ns = thread->minor_faults =
			thread->major_faults = UNKNOWN;
	profile_set_meta(profile, "last_findings", NULL);
	profile_set_meta_integer(profile, "from_ns", 0);
	profile_set_meta_integer(profile, "to_ns", 0);
}
