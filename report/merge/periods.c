#include "report/merge/periods.h"

#include <inttypes.h>

#include "core/calls.h"
#include "report/analysis/period.h"

static void list_parts(const struct input *input, struct spans *parts)
{
	profile_list_parts(input->profile, parts);
	vec_each(part, parts)
		*part = (struct span){ time_moved(part->start_ns, input->offset_ns),
				       time_moved(part->end_ns, input->offset_ns) };
}

static int64_t period_start_ns(const struct input *input)
{
	return MAX(profile_meta_integer(input->profile, "period_start_ns"), 0);
}

void periods_find_recording(struct merge *merge, struct input *input)
{
	const char *id =
		strings_intern(&merge->profile->strings, profile_meta(input->profile, "recording"));
	input->recording = id ? map_get_pointer(&merge->by_id, (uintptr_t)id, 0) : NULL;
	if (input->recording)
		input->offset_ns = time_moved(input->recording->zero_ns, period_start_ns(input));
}

bool periods_overlap(const struct input *input)
{
	scoped_vec struct spans parts = { 0 };
	list_parts(input, &parts);
	vec_each(own, &parts)
		vec_each(other, &input->recording->spans)
			if (MAX(own->start_ns, other->start_ns) < MIN(own->end_ns, other->end_ns))
				return true;
	return false;
}

static struct merged_recording *add_recording(struct merge *merge, const struct input *input)
{
	struct merged_recording *recording = must_malloc(sizeof(*recording));
	*recording = (struct merged_recording){
		.id = strings_intern(&merge->profile->strings,
				     profile_meta(input->profile, "recording")),
		.number = merge->all.len,
		.zero_ns = time_moved(input->offset_ns, -period_start_ns(input)),
		.end_ns = INT64_MIN,
	};
	vec_push(&merge->all, recording);
	if (recording->id)
		map_put_pointer(&merge->by_id, (uintptr_t)recording->id, 0, recording);
	return recording;
}

void periods_begin(struct merge *merge, struct input *input)
{
	merge->has_periods |= input->recording != NULL;
	input->recording = input->recording ?: add_recording(merge, input);
	scoped_vec struct spans parts = { 0 };
	list_parts(input, &parts);
	struct span span = { vec_item(&parts, 0)->start_ns, vec_last(&parts).end_ns };
	input->is_latest = span.end_ns >= input->recording->end_ns;
	input->recording->end_ns = MAX(input->recording->end_ns, span.end_ns);
	input->recording->inputs++;
	vec_each(part, &parts)
		vec_push(&input->recording->spans, *part);
	struct stretch_of_rows stretch = { span.start_ns, .number = merge->stretches.len };
	for (int id = 0; id < TABLE_COUNT; id++)
		stretch.first[id] = merge->profile->tables[id].len;
	vec_push(&merge->stretches, stretch);
}

static uint64_t hash_with(uint64_t hash, const char *string)
{
	return hash * 31 + (string ? hash_bytes(string, strlen(string)) : 0);
}

// What is the same in the rows that several periods have for one thing, or 0.
static uint64_t identity_of(const struct input *input, enum table_id id, const void *row)
{
	const struct object_row *object = row;
	if (!input->recording->id)
		return 0;
	if (id == TABLE_PROCESSES)
		return (uint64_t)MAX(((const struct process_row *)row)->serial, 0);
	if (id == TABLE_THREADS)
		return (uint64_t)MAX(((const struct thread_row *)row)->serial, 0);
	uint64_t place = (uint64_t)input->keys[TABLE_PROCESSES][object->process] << 48 ^
			 (uint64_t)object->address;
	return hash_with(hash_with(place, object->kind), object->name);
}

static uint64_t kind_key(const struct input *input, enum table_id id)
{
	return input->recording->number * TABLE_COUNT + id;
}

static void add_known(int64_t *total, int64_t more)
{
	*total = more < 0 ? *total : sum_ns(MAX(*total, 0), more);
}

static struct thread_row join_threads(struct thread_row a, struct thread_row b)
{
	struct thread_row row = a.end_ns > b.end_ns ? a : b, other = a.end_ns > b.end_ns ? b : a;
	row.start_ns = MIN(a.start_ns, b.start_ns);
	row.idle = UNKNOWN;
	add_known(&row.cpu_ns, other.cpu_ns);
	add_known(&row.system_ns, other.system_ns);
	add_known(&row.runqueue_ns, other.runqueue_ns);
	add_known(&row.minor_faults, other.minor_faults);
	add_known(&row.major_faults, other.major_faults);
	return row;
}

static struct process_row join_processes(struct process_row a, struct process_row b)
{
	struct process_row row = a.end_ns > b.end_ns ? a : b;
	row.start_ns = MIN(a.start_ns, b.start_ns);
	row.parent = a.parent ?: b.parent;
	return row;
}

static void join_row(struct profile *profile, enum table_id id, const union any_row *row)
{
	const void *known = profile_row(profile, id, row->cells[0]);
	if (id == TABLE_PROCESSES) {
		struct process_row joined = join_processes(*(const struct process_row *)known,
							   *(const struct process_row *)row);
		profile_replace(profile, id, &joined);
	} else if (id == TABLE_THREADS) {
		struct thread_row joined = join_threads(*(const struct thread_row *)known,
							*(const struct thread_row *)row);
		profile_replace(profile, id, &joined);
	}
}

void periods_copy_table(struct merge *merge, struct input *input, enum table_id id)
{
	const struct table *table = &input->profile->tables[id];
	size_t known_count = merge->profile->tables[id].len, last = known_count;
	for (size_t i = 0; i < table->len; i++) {
		uint64_t identity = identity_of(input, id, table_at(table, i)),
			 key = identity ? map_get(&merge->shared, kind_key(input, id), identity)
					: 0;
		if (!key || key > known_count)
			key = ++last;
		if (identity)
			map_put(&merge->shared, kind_key(input, id), identity, key);
		input->keys[id][i + 1] = (int64_t)key;
	}
	for (size_t i = 0; i < table->len; i++) {
		union any_row row = input_translate(input, id, table_at(table, i));
		if ((size_t)row.cells[0] <= known_count) {
			join_row(merge->profile, id, &row);
			continue;
		}
		profile_add(merge->profile, id, &row);
		if (id == TABLE_PROCESSES)
			vec_push(&input->recording->processes, (uint64_t)row.cells[0]);
	}
}

int64_t periods_add_finding(struct merge *merge, const struct input *input,
			    const struct finding_row *row)
{
	uint64_t identity =
		hash_with(hash_with(hash_with((uint64_t)row->certainty, row->kind), row->cause),
			  row->threads);
	uint64_t kind = kind_key(input, TABLE_FINDINGS),
		 key = input->recording->inputs > 1 ? map_get(&merge->shared, kind, identity) : 0;
	if (!key)
		map_put(&merge->shared, kind, identity,
			key = (uint64_t)profile_add(merge->profile, TABLE_FINDINGS, row));
	int64_t *time_ns = &profile_finding(merge->profile, (int64_t)key)->time_ns;
	*time_ns = MIN(*time_ns, row->time_ns);
	return (int64_t)key;
}

void periods_add_diagnostic(struct merge *merge, const struct input *input,
			    const struct diagnostic_row *row)
{
	uint64_t kind = kind_key(input, TABLE_DIAGNOSTICS),
		 identity = hash_with(hash_with(0, row->code), row->message);
	int64_t counted = (int64_t)map_get(&merge->shared, kind, identity);
	if (counted && row->count <= counted)
		return;
	profile_diagnose(merge->profile, row->code, row->count - counted, row->message);
	if (input->recording->id && row->count > 0)
		map_put(&merge->shared, kind, identity, (uint64_t)row->count);
}

static int compare_stretches(const void *first, const void *second)
{
	const struct stretch_of_rows *a = first, *b = second;
	return COMPARE(a->start_ns, b->start_ns) ?: COMPARE(a->number, b->number);
}

// What traces have added stays behind the rows of the last input.
static void put_in_order(struct merge *merge, const struct stretch_of_rows *sorted,
			 enum table_id id)
{
	struct table *table = &merge->profile->tables[id], ordered;
	table_init(&ordered, table->schema);
	for (size_t i = 0; i < merge->stretches.len; i++) {
		size_t next = sorted[i].number + 1,
		       end = next < merge->stretches.len ? merge->stretches.at[next].first[id]
							 : table->len;
		struct table_scan scan = { .table = table, .next = sorted[i].first[id] };
		for (const void *row; scan.next < end && (row = table_scan_next(&scan));)
			table_append(&ordered, row);
	}
	table_replace(table, &ordered);
}

static int compare_counts(const void *first, const void *second)
{
	return COMPARE(((const struct call_row *)first)->count,
		       ((const struct call_row *)second)->count);
}

static bool is_of_last_look(void *row, void *profile)
{
	const struct connection_row *connection = row;
	return connection->time_ns == profile_process(profile, connection->process)->last_look_ns;
}

static int compare_spans(const void *first, const void *second)
{
	return COMPARE(((const struct span *)first)->start_ns,
		       ((const struct span *)second)->start_ns);
}

void periods_note_gaps(struct merge *merge, struct merged_recording *recording)
{
	vec_sort(&recording->spans, compare_spans);
	scoped_text gaps = { 0 };
	int64_t end_ns = FOREVER;
	vec_each(span, &recording->spans) {
		if (span->end_ns == span->start_ns)
			continue;
		if (span->start_ns > end_ns)
			text_printf(&gaps, "%s%" PRId64 " %" PRId64, gaps.len ? " " : "",
				    end_ns - merge->start_ns, span->start_ns - merge->start_ns);
		end_ns = span->end_ns;
	}
	if (gaps.len)
		profile_set_meta(merge->profile, "gaps", gaps.at);
}

void periods_finish(struct merge *merge)
{
	if (!merge->has_periods)
		return;
	size_t count = merge->stretches.len, size = sizeof(struct stretch_of_rows);
	scoped_free struct stretch_of_rows *sorted =
		memcpy(must_calloc(count, size), merge->stretches.at, count * size);
	qsort(sorted, count, size, compare_stretches);
	bool is_in_order = memcmp(sorted, merge->stretches.at, count * size) == 0;
	for (int id = 0; !is_in_order && id < TABLE_COUNT; id++)
		if (table_schemas[id].streamed)
			put_in_order(merge, sorted, (enum table_id)id);
	struct table *calls = &merge->profile->tables[TABLE_CALLS];
	if (calls->len)
		qsort(calls->memory.at, calls->len, sizeof(struct call_row), compare_counts);
	profile_settle_calls(merge->profile);
	table_rewrite(&merge->profile->tables[TABLE_CONNECTIONS], is_of_last_look, merge->profile);
}
