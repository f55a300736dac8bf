#include "report/text/calls_diff.h"

#include <inttypes.h>

#include "report/formats/json.h"
#include "report/text/calls_text.h"

static void add_side(struct call_changes *changes, struct map *numbers,
		     const struct profile *profile, bool is_new)
{
	scoped_vec struct call_totals totals = { 0 };
	call_totals_find(&totals, profile);
	vec_each(total, &totals) {
		const char *name = total->row.function;
		bool added;
		size_t number = map_number(numbers, hash_bytes(name, strlen(name)), 0, &added);
		if (added)
			vec_push(changes, { .old.function = name, .new.function = name });
		struct call_change *change = vec_item(changes, number - 1);
		struct call_row *side = is_new ? &change->new : &change->old, before = *side;
		if (total->row.count > before.count)
			*side = total->row;
		side->count = sum_ns(before.count, total->row.count);
		side->timed = sum_ns(before.timed, total->row.timed);
		side->total_ns = sum_ns(before.total_ns, total->row.total_ns);
		side->self_ns = sum_ns(before.self_ns, total->row.self_ns);
		side->max_ns = MAX(before.max_ns, total->row.max_ns);
	}
}

static int compare_changes(const void *first, const void *second)
{
	const struct call_change *a = first, *b = second;
	return COMPARE(llabs(b->new.self_ns - b->old.self_ns), llabs(a->new.self_ns - a->old.self_ns))
	    ?: COMPARE(llabs(b->new.count - b->old.count), llabs(a->new.count - a->old.count))
	    ?: strcmp(a->old.function, b->old.function);
}

void call_changes_find(struct call_changes *changes, const struct profile *old,
		       const struct profile *new)
{
	bool has_old = old->tables[TABLE_CALLS].len, has_new = new->tables[TABLE_CALLS].len;
	if (has_old != has_new)
		changes->untraced = has_old ? "new" : "old";
	if (!has_old || !has_new)
		return;
	scoped(map_fini) struct map numbers = { 0 };
	add_side(changes, &numbers, old, false);
	add_side(changes, &numbers, new, true);
	vec_sort(changes, compare_changes);
}

static void write_count(struct text *out, const struct call_row *row)
{
	if (row->count)
		text_printf(out, " %10" PRId64, row->count);
	else
		text_printf(out, " %10s", "-");
}

static void write_times(struct text *out, const struct call_change *change, int64_t old_ns,
			int64_t new_ns)
{
	write_call_time(out, &change->old, old_ns);
	write_call_time(out, &change->new, new_ns);
}

void write_call_changes_text(struct text *out, const struct call_changes *changes, size_t limit)
{
	if (changes->len)
		text_printf(
			out,
			"\nTraced calls, by the change in own time (counts are exact; times vary from run to run)\n"
			"%11s%11s%10s%10s%10s%10s%10s%10s   function\n",
			"old calls", "new calls", "old own", "new own", "old med.", "new med.",
			"old max", "new max");
	bool has_gap = false;
	for (size_t i = 0; i < MIN(changes->len, limit); i++) {
		const struct call_change *change = &changes->at[i];
		write_count(out, &change->old);
		write_count(out, &change->new);
		has_gap |= !change->old.count || !change->new.count;
		write_times(out, change, change->old.self_ns, change->new.self_ns);
		write_times(out, change, change->old.p50_ns, change->new.p50_ns);
		write_times(out, change, change->old.max_ns, change->new.max_ns);
		text_add(out, "   ");
		text_printable_cut(out, change->old.function, 100);
		text_char(out, '\n');
	}
	if (has_gap)
		text_add(out, "  A - for the calls means that it was not called, or not traced.\n");
	if (changes->untraced)
		text_printf(out, "\nThe %s recording has no traced calls, so none are compared.\n",
			    changes->untraced);
	if (changes->len > limit)
		text_printf(out, "\n%zu more functions were traced; -v lists all.\n",
			    changes->len - limit);
}

static void write_side(struct text *out, const char *key, const struct call_row *row)
{
	json_open(out, key, '{');
	json_integer(out, "count", row->count ?: UNKNOWN);
	json_integer(out, "timed", row->timed);
	json_integer(out, "total_ns", row->timed ? row->total_ns : UNKNOWN);
	json_integer(out, "self_ns", row->timed ? row->self_ns : UNKNOWN);
	json_integer(out, "p50_ns", row->timed ? row->p50_ns : UNKNOWN);
	json_integer(out, "p99_ns", row->timed ? row->p99_ns : UNKNOWN);
	json_integer(out, "max_ns", row->timed ? row->max_ns : UNKNOWN);
	json_close(out, '}');
}

void write_call_changes_json(struct text *out, const struct call_changes *changes)
{
	json_open(out, "calls", '[');
	vec_each(change, changes) {
		json_open(out, NULL, '{');
		json_string(out, "function", change->old.function);
		write_side(out, "old", &change->old);
		write_side(out, "new", &change->new);
		json_close(out, '}');
	}
	json_close(out, ']');
}
