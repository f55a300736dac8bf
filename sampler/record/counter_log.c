#include "sampler/record/counter_log.h"

struct series {
	struct counter_row last;
	bool is_written;
};

struct owner {
	VEC(struct series) series;
};

static uint64_t scope_key(const char *scope)
{
	return hash_bytes(scope, strlen(scope));
}

static void write_last(struct counter_log *log, struct series *series)
{
	if (!series->is_written)
		journal_add(log->journal, TABLE_COUNTERS, &series->last);
	series->is_written = true;
}

void counter_log_add(struct counter_log *log, const struct counter_row *row)
{
	struct owner *owner =
		map_get_pointer(&log->owners, scope_key(row->scope), (uint64_t)row->id);
	if (!owner)
		map_put_pointer(&log->owners, scope_key(row->scope), (uint64_t)row->id,
				owner = must_calloc(1, sizeof(*owner)));
	vec_each(series, &owner->series) {
		if (!same_string(series->last.name, row->name))
			continue;
		bool has_changed = series->last.value != row->value;
		if (has_changed)
			write_last(log, series);
		*series = (struct series){ .last = *row };
		if (has_changed)
			write_last(log, series);
		return;
	}
	vec_push(&owner->series, { .last = *row });
	write_last(log, &vec_last(&owner->series));
}

static void end_owner(struct counter_log *log, struct owner *owner)
{
	vec_each(series, &owner->series)
		write_last(log, series);
	vec_fini(&owner->series);
	free(owner);
}

void counter_log_end_process(struct counter_log *log, int64_t process)
{
	struct owner *owner =
		map_get_pointer(&log->owners, scope_key("process"), (uint64_t)process);
	if (owner)
		end_owner(log, owner);
	map_remove(&log->owners, scope_key("process"), (uint64_t)process);
}

void counter_log_end_all(struct counter_log *log)
{
	size_t position = 0;
	for (struct owner *owner; (owner = map_next_pointer(&log->owners, &position));)
		end_owner(log, owner);
	map_fini(&log->owners);
}
