#include "core/profile.h"

#include <assert.h>
#include <inttypes.h>

struct profile *profile_new(void)
{
	struct profile *profile = must_calloc(1, sizeof(*profile));
	for (int id = 0; id < TABLE_COUNT; id++) {
		assert(table_schemas[id].column_count < MAX_COLUMNS);
		assert(table_schemas[id].row_size ==
		       (table_schemas[id].column_count + 1) * sizeof(int64_t));
		table_init(&profile->tables[id], &table_schemas[id]);
	}
	return profile;
}

void profile_free(struct profile *profile)
{
	if (!profile)
		return;
	for (int id = 0; id < TABLE_COUNT; id++) {
		table_fini(&profile->tables[id]);
		vec_fini(&profile->foreign_columns[id]);
	}
	strings_fini(&profile->strings);
	map_fini(&profile->origins);
	free(profile);
}

void profile_drop(struct profile **profile)
{
	profile_free(*profile);
	*profile = NULL;
}

// An empty string and an unknown one are the same cell in a CSV file, so they are the same here.
void profile_keep_strings(struct profile *profile, enum table_id id, void *row)
{
	schema_each(column, &table_schemas[id])
	{
		const char **cell = cell_text(row, column);
		if (column->type == COLUMN_TEXT)
			*cell = *cell && **cell ? strings_intern(&profile->strings, *cell) : NULL;
	}
	const char **foreign = row_foreign(&table_schemas[id], row);
	*foreign = strings_intern(&profile->strings, *foreign);
}

static void copy_row(struct profile *profile, enum table_id id, void *to, const void *from)
{
	memmove(to, from, table_schemas[id].row_size);
	profile_keep_strings(profile, id, to);
}

int64_t profile_add(struct profile *profile, enum table_id id, const void *row)
{
	struct table *table = &profile->tables[id];
	union any_row copy;
	copy_row(profile, id, &copy, row);
	if (table->schema->keyed)
		copy.cells[0] = (int64_t)table->len + 1;
	table_append(table, &copy);
	return (int64_t)table->len;
}

void profile_replace(struct profile *profile, enum table_id id, const void *row)
{
	void *old = profile_row(profile, id, *(const int64_t *)row);
	if (old)
		copy_row(profile, id, old, row);
}

struct renumbering {
	const struct schema *schema;
	int target;
	const int64_t *new_keys;
};

static bool renumber_row(void *row, void *context)
{
	const struct renumbering *how = context;
	schema_each(column, how->schema) if (column_is_key_to(column, how->target)) *
		cell_integer(row, column) = how->new_keys[*cell_integer(row, column)];
	return true;
}

void profile_renumber(struct profile *profile, enum table_id id, const int64_t *new_keys)
{
	for (int other = 0; other < TABLE_COUNT; other++)
		if (other != (int)id && schema_key_to(&table_schemas[other], (int)id))
			table_rewrite(
				&profile->tables[other], renumber_row,
				&(struct renumbering){ &table_schemas[other], (int)id, new_keys });
}

void *profile_row(const struct profile *profile, enum table_id id, int64_t key)
{
	assert(key >= 0 && (size_t)key <= profile->tables[id].len);
	return key ? table_at(&profile->tables[id], (size_t)key - 1) : NULL;
}

const struct frame_row *profile_leaf(const struct profile *profile, int64_t stack)
{
	return stack ? profile_frame(profile, profile_stack(profile, stack)->frame) : NULL;
}

const char *profile_frame_module(const struct profile *profile, const struct frame_row *frame)
{
	return frame->module ? profile_module(profile, frame->module)->path : NULL;
}

const char *profile_dangling_key(const struct profile *profile, enum table_id id, const void *row)
{
	const struct schema *schema = &table_schemas[id];
	for (size_t i = schema->keyed; i < schema->column_count; i++) {
		const struct column *column = &schema->columns[i];
		if (column->type != COLUMN_KEY)
			continue;
		uint64_t key = (uint64_t)*cell_integer(row, column);
		bool is_parent = id == TABLE_STACKS && column->target == TABLE_STACKS;
		if (key > profile->tables[column->target].len || (column->required && !key) ||
		    (is_parent && key >= (uint64_t)((const struct stack_row *)row)->stack))
			return column->name;
	}
	return NULL;
}

bool profile_check(const struct profile *profile, struct error *err)
{
	for (int id = 0; id < TABLE_COUNT; id++) {
		struct table_scan scan = { .table = &profile->tables[id] };
		for (const void *row; (row = table_scan_next(&scan));) {
			const char *column = profile_dangling_key(profile, (enum table_id)id, row);
			if (column)
				return fail(err, 0, "%s.csv, row %zu: its %s is not a valid key",
					    table_schemas[id].name, scan.next, column);
		}
	}
	return true;
}

static struct meta_row *find_meta(const struct profile *profile, const char *key)
{
	table_each(meta_row, row, &profile->tables[TABLE_META])
		if (same_string(row->key, key))
			return row;
	return NULL;
}

const char *profile_meta(const struct profile *profile, const char *key)
{
	const struct meta_row *row = find_meta(profile, key);
	return row ? row->value : NULL;
}

int64_t profile_meta_integer(const struct profile *profile, const char *key)
{
	const char *value = profile_meta(profile, key);
	return value ? strtoll(value, NULL, 10) : UNKNOWN;
}

void profile_set_meta(struct profile *profile, const char *key, const char *value)
{
	struct meta_row row = { key, .value = value }, *old = find_meta(profile, key);
	if (old)
		copy_row(profile, TABLE_META, old, &row);
	else
		profile_add(profile, TABLE_META, &row);
}

void profile_set_meta_integer(struct profile *profile, const char *key, int64_t value)
{
	scoped_text digits = { 0 };
	if (value != UNKNOWN)
		text_int(&digits, value);
	profile_set_meta(profile, key, digits.at);
}

int64_t profile_start_utc_ns(const struct profile *profile)
{
	struct tm fields = { 0 };
	const char *rest =
		strptime(profile_meta(profile, "start_utc") ?: "", "%Y-%m-%dT%H:%M:%S", &fields);
	if (!rest || !ends_with(rest, "Z") || fields.tm_year < 70 || fields.tm_year > 200)
		return UNKNOWN;
	int64_t utc_ns = timegm(&fields) * SECOND;
	rest += *rest == '.';
	for (int64_t unit_ns = SECOND / 10; *rest >= '0' && *rest <= '9'; unit_ns /= 10)
		utc_ns += unit_ns * (*rest++ - '0');
	return utc_ns;
}

void format_utc(struct text *out, int64_t utc_ns)
{
	struct timespec time = timespec_of(utc_ns);
	struct tm fields;
	text_commit(out, strftime(text_room(out, 32), 32, "%Y-%m-%dT%H:%M:%S",
				  gmtime_r(&time.tv_sec, &fields)));
	text_printf(out, ".%06ldZ", time.tv_nsec / 1000);
}

void profile_set_start_utc(struct profile *profile, int64_t utc_ns)
{
	scoped_text date = { 0 };
	format_utc(&date, utc_ns);
	profile_set_meta(profile, "start_utc", date.at);
}

struct span profile_span(const struct profile *profile)
{
	int64_t start_ns = MAX(profile_meta_integer(profile, "from_ns"), 0);
	int64_t end_ns = profile_meta_integer(
		profile, profile_meta(profile, "to_ns") ? "to_ns" : "duration_ns");
	return (struct span){ start_ns, MAX(start_ns, end_ns) };
}

void profile_diagnose(struct profile *profile, const char *code, int64_t count, const char *message)
{
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS]) {
		if (same_string(row->code, code) && same_string(row->message, message)) {
			row->count = sum_ns(row->count, count);
			return;
		}
	}
	profile_add(profile, TABLE_DIAGNOSTICS,
		    &(struct diagnostic_row){ code, count, .message = message });
}

void profile_add_last_finding(struct profile *profile, struct finding_row row)
{
	const char *others = profile_meta(profile, "last_findings") ?: "";
	scoped_free char *keys = must_format("%s%s%" PRId64, others, *others ? " " : "",
					     profile_add(profile, TABLE_FINDINGS, &row));
	profile_set_meta(profile, "last_findings", keys);
}

const struct thread_row *profile_next_thread(const struct profile *profile, const char **list)
{
	if (!*list)
		return NULL;
	char *end;
	uint64_t key = strtoull(*list, &end, 10);
	*list = end;
	return key <= profile->tables[TABLE_THREADS].len ? profile_thread(profile, (int64_t)key)
							 : NULL;
}

const char *copy_direction(bool is_from_gpu, bool is_to_gpu)
{
	static const char *const directions[2][2] = { { "host-to-host", "host-to-gpu" },
						      { "gpu-to-host", "gpu-to-gpu" } };
	return directions[is_from_gpu][is_to_gpu];
}
