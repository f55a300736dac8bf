#include "report/text/calls_text.h"

#include <inttypes.h>

#include "core/short_name.h"
#include "report/analysis/range_index.h"
#include "report/text/frame_text.h"

enum {
	MAX_OPEN_TOLD = 6,
	MAX_THREADS_TOLD = 4,
};

void write_call_time(struct text *out, const struct call_row *row, int64_t time_ns)
{
	scoped_text time = { 0 };
	text_fine_duration(&time, time_ns);
	text_printf(out, " %9s", row->timed ? time.at : "-");
}

static void write_function(struct text *out, const char *name)
{
	frame_add_name(out, &(struct frame_row){ .function = name }, 48);
}

void write_open_calls(struct text *out, const struct look *look, const struct look_thread *seen,
		      const char *indent, bool names_thread)
{
	size_t count = 0;
	table_each(open_call_row, call, &look->profile->tables[TABLE_OPEN_CALLS]) {
		if (call->thread != seen->thread->thread ||
		    call->time_ns != look_time_ns(look, seen->process) || count++ >= MAX_OPEN_TOLD)
			continue;
		text_add(out, indent);
		if (names_thread) {
			text_add(out, "thread ");
			write_id(out, seen->thread->tid);
			text_add(out, " has been ");
		}
		text_add(out, "in ");
		write_function(out, call->function);
		text_add(out, " for ");
		text_duration(out, MAX(call->elapsed_ns, 0));
		text_char(out, '\n');
	}
	if (count > MAX_OPEN_TOLD)
		text_printf(out, "%sand in %zu more, in open_calls.csv\n", indent,
			    count - MAX_OPEN_TOLD);
}

// For each of the first rows: whether another function among them has the same short name.
static bool *find_namesakes(const struct call_totals *totals, size_t count)
{
	bool *has_namesake = must_calloc(count + 1, sizeof(*has_namesake));
	scoped_free size_t *firsts = must_calloc(count + 1, sizeof(*firsts));
	scoped(map_fini) struct map seen = { 0 };
	scoped_text name = { 0 };
	for (size_t i = 0; i < count; i++) {
		const char *function = totals->at[i].row.function;
		text_truncate(&name, 0);
		short_name(&name, function);
		uint64_t hash = hash_bytes(text_string(&name), name.len);
		if (!map_get(&seen, hash, 0))
			map_put(&seen, hash, 0, i + 1);
		firsts[i] = map_get(&seen, hash, 0) - 1;
		has_namesake[firsts[i]] |=
			!same_string(totals->at[firsts[i]].row.function, function);
	}
	for (size_t i = 0; i < count; i++)
		has_namesake[i] = has_namesake[firsts[i]];
	return has_namesake;
}

static void write_call_bytes(struct text *out, int64_t bytes)
{
	static const char *const units[] = { "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	if (bytes < 0) {
		text_printf(out, " %10s", "-");
	} else if (bytes < 10000) {
		text_printf(out, " %8" PRId64 " B", bytes);
	} else {
		double amount = (double)bytes / KIB;
		size_t unit = 0;
		for (; amount >= 1024; unit++)
			amount /= 1024;
		text_printf(out, " %6.1f %s", amount, units[unit]);
	}
}

static void write_total(struct text *out, const struct call_row *row, bool in_full, bool with_bytes)
{
	const int64_t times[] = { row->total_ns, row->self_ns, row->p50_ns, row->p99_ns,
				  row->max_ns };
	text_printf(out, "%12" PRId64, row->count);
	for (size_t i = 0; i < ARRAY_SIZE(times); i++)
		write_call_time(out, row, times[i]);
	if (with_bytes)
		write_call_bytes(out, row->bytes);
	text_add(out, "  ");
	if (in_full)
		text_printable_cut(out, row->function, 100);
	else
		write_function(out, row->function);
	if (row->module_name && strstr(row->module_name, ".so") &&
	    !domain_is_gpu_api(row->domain) && !starts_with(row->function, row->module_name)) {
		text_add(out, " in ");
		text_printable_cut(out, row->module_name, 32);
	}
	// A call or two that are still open, or were left by longjmp, change little.
	if (row->timed && row->timed < row->count - row->count / 100)
		text_printf(out, " (%" PRId64 " timed)", row->timed);
	text_add(out, row->cut ? " *\n" : "\n");
}

// Of the threads whose innermost call has lasted longest.
static void write_still_open(struct text *out, const struct look *look)
{
	scoped(map_fini) struct map innermost = { 0 };
	scoped_vec VEC(const struct open_call_row *) calls = { 0 };
	table_each(open_call_row, call, &look->profile->tables[TABLE_OPEN_CALLS]) {
		bool added = false;
		if (call->time_ns == look_time_ns(look, look->threads.at[call->thread].process))
			map_number(&innermost, (uint64_t)call->thread, 0, &added);
		if (added)
			vec_push(&calls, call);
	}
	text_add(out, calls.len ? "Calls that had not returned at the last look\n" : "");
	for (size_t told = 0; calls.len && told < MAX_THREADS_TOLD; told++) {
		const struct open_call_row **longest = calls.at;
		vec_each(call, &calls)
			longest = (*call)->elapsed_ns > (*longest)->elapsed_ns ? call : longest;
		write_open_calls(out, look, &look->threads.at[(*longest)->thread], "  ", true);
		*longest = calls.at[--calls.len];
	}
	if (calls.len)
		text_printf(out, "  and those of %zu more thread%s, in open_calls.csv\n", calls.len,
			    plural((int64_t)calls.len));
}

void write_calls_summary(struct text *out, const struct look *look, size_t limit)
{
	scoped_vec struct call_totals totals = { 0 };
	call_totals_find(&totals, look->profile);
	struct span span = profile_span(look->profile);
	bool is_cut = span.start_ns || profile_meta(look->profile, "period_start_ns") ||
		      span.end_ns < profile_meta_integer(look->profile, "duration_ns");
	size_t shown = MIN(totals.len, limit);
	bool any_cut = false, any_shared = false, any_bytes = false;
	for (size_t i = 0; i < shown; i++)
		any_bytes |= totals.at[i].row.bytes >= 0;
	if (totals.len)
		text_printf(out,
			    "Traced calls%s, by own time\n%12s%10s%10s%10s%10s%10s%s  function\n",
			    is_cut ? " of the whole recording" : "", "calls", "total", "own",
			    "median", "99 %", "longest", any_bytes ? "      bytes" : "");
	scoped_free bool *has_namesake = find_namesakes(&totals, shown);
	for (size_t i = 0; i < shown; i++) {
		write_total(out, &totals.at[i].row, has_namesake[i], any_bytes);
		any_cut |= totals.at[i].row.cut > 0;
		any_shared |= totals.at[i].processes > 1 && totals.at[i].row.timed;
	}
	if (totals.len > limit)
		text_printf(out, "  and %zu more functions, in calls.csv\n", totals.len - limit);
	if (any_cut)
		text_add(
			out,
			"  * some calls end in a jump to code that is not traced, whose time is missing\n");
	if (any_shared)
		text_add(
			out,
			"  the median and 99 % are those of the process that made the most calls\n");
	write_still_open(out, look);
}
