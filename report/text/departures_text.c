#include "report/text/departures_text.h"

#include <inttypes.h>

#include "report/text/frame_text.h"

struct departure_group {
	const struct departure_row *latest;
	const struct frame_row *frame;
	size_t count;
};

// Shell scripts make a steady stream of statuses other than 0, so those come after other failures.
static int gravity(const struct departure_row *row)
{
	return row->failed <= 0 ? 0 : starts_with(row->description ?: "", "exited") ? 1 : 2;
}

static int compare_groups(const void *first, const void *second)
{
	const struct departure_row *a = ((const struct departure_group *)first)->latest,
				   *b = ((const struct departure_group *)second)->latest;
	return COMPARE(gravity(b), gravity(a)) ?: COMPARE(b->end_ns, a->end_ns) ?: COMPARE(a, b);
}

static void write_group(struct text *out, const struct departure_group *group)
{
	const struct departure_row *row = group->latest;
	text_add(out, "  ");
	text_printable(out, row->kind ?: "");
	if (row->id > 0)
		text_printf(out, " %" PRId64, row->id);
	if (row->name && *row->name) {
		text_add(out, " \"");
		text_printable_cut(out, row->name, 60);
		text_char(out, '"');
	}
	// Of a process, what follows a comma is the likely reason.
	scoped_free char *how = must_strdup(row->description ?: "ended");
	char *reason = same_string(row->kind, "process") ? strchr(how, ',') : NULL;
	if (reason)
		*reason++ = '\0';
	text_char(out, ' ');
	text_printable_cut(out, how, 160);
	if (row->end_ns >= 0 && row->end_ns < row->time_ns) {
		text_char(out, ' ');
		text_duration(out, row->time_ns - row->end_ns);
		text_add(out, " ago");
	}
	text_add(out, reason ? "," : "");
	text_printable_cut(out, reason ?: "", 80);
	if (group->frame) {
		text_add(out, "; last seen in ");
		frame_add_name(out, group->frame, 60);
		text_add(out, group->frame->file ? " " : "");
		frame_add_place(out, group->frame);
	}
	if (group->count > 1)
		text_printf(out, " (and %zu more like it)", group->count - 1);
	text_char(out, '\n');
}

size_t write_departures(struct text *out, const struct look *look, size_t max_lines)
{
	scoped_vec VEC(struct departure_group) groups = { 0 };
	scoped(map_fini) struct map numbers = { 0 };
	table_each(departure_row, row, &look->profile->tables[TABLE_DEPARTURES]) {
		if (row->time_ns !=
		    look_time_ns(look, profile_process(look->profile, row->process)))
			continue;
		const struct frame_row *frame = stack_own_frame(look->profile, row->stack);
		bool added;
		// A profile keeps one copy of each string.
		size_t number = map_number(&numbers, (uintptr_t)row->description,
					   (uintptr_t)row->kind * 31 + (uintptr_t)frame, &added);
		if (added)
			vec_push(&groups, { row, .frame = frame });
		struct departure_group *group = vec_item(&groups, number - 1);
		group->count++;
		if (row->end_ns > group->latest->end_ns)
			group->latest = row;
	}
	vec_sort(&groups, compare_groups);
	size_t lines = MIN(groups.len, max_lines);
	for (size_t i = 0; i < lines; i++)
		write_group(out, &groups.at[i]);
	return lines;
}
