#include "report/text/summary.h"

#include <inttypes.h>

#include "report/analysis/gpu.h"
#include "report/analysis/period.h"
#include "report/analysis/repeats.h"
#include "report/analysis/view.h"
#include "report/text/answers/answers.h"
#include "report/text/calls_text.h"
#include "report/text/diagnostics.h"
#include "report/text/frame_text.h"
#include "report/text/look_text.h"

struct totals {
	int64_t samples, cpu_ns, wall_ns;
	int64_t by_unwind_ns[UNWIND_COMPLETE + 1];
};

static struct totals add_up(const struct profile *profile)
{
	struct totals totals = { 0 };
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		int64_t wall_ns = view_weight_ns(profile, sample, VIEW_WALL);
		totals.samples = sum_ns(totals.samples, wall_ns ? sample->count : 0);
		totals.cpu_ns = sum_ns(totals.cpu_ns, view_weight_ns(profile, sample, VIEW_CPU));
		totals.wall_ns = sum_ns(totals.wall_ns, wall_ns);
		totals.by_unwind_ns[sample->unwind] =
			sum_ns(totals.by_unwind_ns[sample->unwind], wall_ns);
	}
	return totals;
}

static double percent(int64_t part, int64_t whole)
{
	return whole > 0 ? 100.0 * (double)part / (double)whole : 0;
}

// In a part of a longer recording, the time since its start says little.
static void write_clock(struct text *out, const struct profile *profile, int64_t time_ns)
{
	int64_t zero_ns = profile_start_utc_ns(profile);
	if (zero_ns == UNKNOWN || (profile_span(profile).start_ns < 60 * SECOND &&
				   !profile_meta(profile, "period_start_ns")))
		return;
	text_add(out, " (");
	format_utc(out, sum_ns(zero_ns, time_ns));
	text_truncate(out, out->len - strlen(".000000Z"));
	text_add(out, "Z)");
}

static void write_extent(struct text *out, const struct profile *profile,
			 const struct totals *totals)
{
	int64_t processes = 0, threads = 0;
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES])
		processes += !same_string(process->role, "holder");
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS])
		threads += thread_is_target(profile, thread);
	text_char(out, '\n');
	text_printable_cut(out, profile_meta(profile, "command") ?: "", 60);
	text_add(out, ": ");
	struct span span = profile_span(profile);
	text_duration(out, profile_length_ns(profile));
	if (profile_length_ns(profile) < span.end_ns - span.start_ns) {
		text_add(out, " in periods with gaps, over ");
		text_duration(out, span.end_ns - span.start_ns);
	}
	if (span.start_ns) {
		text_add(out, " from ");
		text_duration(out, span.start_ns);
		text_add(out, " on");
	}
	write_clock(out, profile, span.start_ns);
	if (profile_meta_integer(profile, "rate_hz") != 0) {
		text_add(out, ", ");
		text_duration(out, totals->cpu_ns);
		text_printf(out, " of CPU, %" PRId64 " sample%s", totals->samples,
			    plural(totals->samples));
	}
	text_printf(out, ", %" PRId64 " thread%s in %" PRId64 " process%s\n", threads,
		    plural(threads), processes, processes == 1 ? "" : "es");
}

static void write_hottest(struct text *out, const struct profile *profile,
			  const struct totals *totals, size_t limit)
{
	size_t shown = 0;
	table_each(function_row, row, &profile->tables[TABLE_FUNCTIONS]) {
		if (shown == limit || percent(row->self_cpu_ns, totals->cpu_ns) < 0.5)
			break;
		text_add(out, shown++ ? "" : "\nHottest functions (CPU time: own, with callees)\n");
		text_printf(out, "  %5.1f%% %5.1f%%  ", percent(row->self_cpu_ns, totals->cpu_ns),
			    percent(row->total_cpu_ns, totals->cpu_ns));
		size_t start = out->len;
		frame_add_name(out, &(struct frame_row){ .function = row->function }, 56);
		if (row->file || row->module_name) {
			text_pad(out, start, 32);
			text_add(out, "  ");
			text_printable(out, path_base(row->file ?: row->module_name));
		}
		text_char(out, '\n');
	}
}

// Time waited at one place for one object, and in which place its holder spent most of that.
struct wait_total {
	int64_t total_ns;
	const struct object_row *object;
	const struct frame_row *place, *holder_place;
	int64_t place_ns, holder_ns;
};

struct wait_totals {
	struct wait_total *at;
	size_t len, cap;
};

static int compare_waits(const void *a, const void *b)
{
	return COMPARE(((const struct wait_total *)b)->total_ns,
		       ((const struct wait_total *)a)->total_ns);
}

static const struct frame_row *cached_place(const struct profile *profile, struct map *cache,
					    int64_t stack)
{
	if (stack && !map_get(cache, (uint64_t)stack, 0))
		map_put_pointer(cache, (uint64_t)stack, 0, stack_own_frame(profile, stack));
	return map_get_pointer(cache, (uint64_t)stack, 0);
}

// Returns whether that function now has the most time of the entry.
static bool add_to_place(struct map *times, size_t entry, const struct frame_row *place,
			 int64_t span_ns, int64_t *most_ns)
{
	int64_t total_ns =
		sum_ns((int64_t)map_get(times, entry, (uintptr_t)place->function), span_ns);
	map_put(times, entry, (uintptr_t)place->function, (uint64_t)total_ns);
	*most_ns = MAX(*most_ns, total_ns);
	return *most_ns == total_ns;
}

// A lock is one entry wherever it is wanted. Other waits are one entry for each place and kind.
static void total_waits(const struct profile *profile, bool locks, struct wait_totals *totals)
{
	scoped(map_fini) struct map numbers = { 0 }, place_times = { 0 }, holder_times = { 0 },
				    places = { 0 };
	struct wait_row last = { 0 };
	table_scan_each(wait_row, wait, &profile->tables[TABLE_WAITS]) {
		const struct object_row *object = profile_object(profile, wait->object);
		bool another_holder =
			wait->thread == last.thread && wait->start_ns == last.start_ns;
		last = *wait;
		if (another_holder || wait->class == CLASS_IDLE ||
		    (wait->class == CLASS_LOCK) != locks || wait->start_ns < 0 ||
		    wait->end_ns <= wait->start_ns ||
		    !thread_is_target(profile, profile_thread(profile, wait->thread)))
			continue;
		const struct frame_row *place = cached_place(profile, &places, wait->stack),
				       *holder = cached_place(profile, &places, wait->holder_stack);
		bool added;
		size_t number = locks ? map_number(&numbers, (uint64_t)wait->object, 0, &added)
				      : map_number(&numbers, (uintptr_t)object->kind,
						   (uintptr_t)place, &added);
		if (added)
			vec_push(totals, { .object = object, .place = place });
		struct wait_total *total = vec_item(totals, number - 1);
		total->total_ns = sum_ns(total->total_ns, wait->end_ns - wait->start_ns);
		int64_t span_ns = wait->end_ns - wait->start_ns;
		if (place && add_to_place(&place_times, number, place, span_ns, &total->place_ns))
			total->place = place;
		if (holder && locks &&
		    add_to_place(&holder_times, number, holder, span_ns, &total->holder_ns))
			total->holder_place = holder;
	}
	vec_sort(totals, compare_waits);
}

static void write_place(struct text *out, const char *before, const struct frame_row *frame)
{
	if (!frame)
		return;
	text_add(out, before);
	frame_add_name(out, frame, 48);
	text_add(out, frame->file ? " " : "");
	frame_add_place(out, frame);
}

static void write_waits(struct text *out, const struct profile *profile, bool locks, size_t limit)
{
	scoped_vec struct wait_totals totals = { 0 };
	total_waits(profile, locks, &totals);
	for (size_t i = 0; i < MIN(totals.len, limit); i++) {
		const struct wait_total *total = &totals.at[i];
		scoped_text time = { 0 };
		text_duration(&time, total->total_ns);
		text_add(
			out,
			i	? ""
			: locks ? "\nLocks, by time waited\n"
			: profile_meta_integer(profile, "rate_hz")
				? "\nLongest waits (over all threads)\n"
				: "\nLongest waits (at rate 0, only as far as a stored look saw them)\n");
		text_printf(out, "  %9s  ", time.at);
		text_printable(out, same_string(total->object->kind, "gil") ? "the" : total->object->kind ?: "wait");
		if (total->object->name) {
			text_char(out, ' ');
			text_printable_cut(out, total->object->name, 48);
		} else if (locks && total->object->address != UNKNOWN) {
			text_printf(out, " at 0x%" PRIx64, (uint64_t)total->object->address);
		}
		write_place(out, ", in ", total->place);
		write_place(out, "\n             its holder was in ", total->holder_place);
		if (total->holder_place)
			text_printf(out, " for %.0f%% of that",
				    percent(total->holder_ns, total->total_ns));
		text_char(out, '\n');
	}
}

struct gil_share {
	int64_t waited_ns, watched_ns;
	const struct thread_row *thread;
};

static int compare_gil_shares(const void *a, const void *b)
{
	return COMPARE(((const struct gil_share *)b)->waited_ns,
		       ((const struct gil_share *)a)->waited_ns);
}

static void write_gil_shares(struct text *out, const struct profile *profile)
{
	scoped_vec VEC(struct gil_share) shares = { 0 };
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS])
		vec_push(&shares, { .thread = thread });
	table_scan_each(wait_row, wait, &profile->tables[TABLE_WAITS]) {
		int64_t *waited_ns = &vec_item(&shares, wait->thread - 1)->waited_ns;
		if (same_string(profile_object(profile, wait->object)->kind, "gil") &&
		    wait->start_ns >= 0 && wait->end_ns > wait->start_ns)
			*waited_ns = sum_ns(*waited_ns, wait->end_ns - wait->start_ns);
	}
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES])
		vec_item(&shares, sample->thread - 1)->watched_ns = sum_ns(
			vec_item(&shares, sample->thread - 1)->watched_ns, sample->duration_ns);
	vec_sort(&shares, compare_gil_shares);
	for (size_t i = 0; i < shares.len && shares.at[i].waited_ns; i++) {
		text_add(out, i ? "" : "\nWaiting for the GIL (share of each thread's time)\n");
		text_printf(out, "  %5.1f%%  thread ",
			    percent(shares.at[i].waited_ns, shares.at[i].watched_ns));
		write_thread_label(out, shares.at[i].thread);
		text_char(out, '\n');
	}
}

static void list_unseen(struct text *lines, const struct profile *profile,
			const struct totals *totals, size_t limit)
{
	static const char *const phrases[] = { "no stack", "a truncated stack",
					       "an inferred stack" };

	for (int quality = UNWIND_NONE; quality < UNWIND_COMPLETE; quality++)
		if (percent(totals->by_unwind_ns[quality], totals->wall_ns) >= 0.1)
			text_printf(lines, "  %.1f%% of the time has %s\n",
				    percent(totals->by_unwind_ns[quality], totals->wall_ns),
				    phrases[quality]);
	if (profile->unknown_word) {
		text_add(lines,
			 "  words that psamp does not know are read as empty cells, such as ");
		text_printable(lines, profile->unknown_word);
		text_char(lines, '\n');
	}
	size_t unnamed = 0;
	table_each(module_row, module, &profile->tables[TABLE_MODULES]) {
		if (!module->path || module->path[0] == '[' ||
		    !(same_string(module->symbols, "none") ||
		      same_string(module->symbols, "dynsym")) ||
		    unnamed++ >= 3)
			continue;
		text_add(lines,
			 unnamed == 1 ? "  stripped, so some functions have no names: " : ", ");
		text_printable(lines, path_base(module->path));
	}
	if (unnamed)
		text_printf(lines, "%s (see --debug-dir)\n", unnamed > 3 ? " and more" : "");
	write_diagnostics(lines, profile, limit);
}

// Findings that were over, or whose process was, by the last look.
static void write_earlier_findings(struct text *out, const struct profile *profile,
				   struct summary_options options)
{
	size_t shown = 0;
	scoped(map_fini) struct map passed = { 0 };
	repeats_map_passed(profile, &passed);
	table_each(finding_row, finding, &profile->tables[TABLE_FINDINGS]) {
		if (!map_get(&passed, (uint64_t)finding->finding, 0) ||
		    (options.ever_told && repeats_has(options.ever_told, profile, finding)) ||
		    shown++ >= (options.full ? 16 : 4))
			continue;
		text_add(out, "\nAfter ");
		text_duration(out, MAX(finding->time_ns, 0));
		write_clock(out, profile, finding->time_ns);
		text_add(out, ": ");
		if (!options.full) {
			text_printable(out, finding->summary ?: "");
			text_char(out, '\n');
			continue;
		}
		scoped(look_fini) struct look look;
		look_init_finding(&look, profile, finding);
		write_findings(out, &look, options.colour);
		if (same_string(finding->kind, "crash"))
			write_stacks(out, &look,
				     (struct look_style){ options.colour, options.full });
	}
}

// The verdict and the last look's findings, less what has been told.
static void write_news(struct text *out, const struct profile *profile,
		       struct summary_options options)
{
	scoped(look_fini) struct look look;
	look_init_last(&look, profile);
	const struct finding_row *first = look.findings.len ? look.findings.at[0] : NULL;
	bool is_told = options.told && first &&
		       same_string(first->kind, profile_meta(profile, "verdict")) &&
		       repeats_has(options.told, profile, first);
	if (options.told)
		repeats_drop(options.told, &look);
	if (!is_told)
		write_verdict(out, &look, options.colour);
	else if (look.findings.len)
		write_findings(out, &look, options.colour);
}

void write_unseen_list(struct text *out, const struct profile *profile)
{
	struct totals totals = add_up(profile);
	list_unseen(out, profile, &totals, SIZE_MAX);
}

void write_summary(struct text *out, const struct profile *profile, struct summary_options options)
{
	scoped(look_fini) struct look look;
	look_init_last(&look, profile);
	const char *verdict = profile_meta(profile, "verdict");
	write_news(out, profile, options);
	if (same_string(verdict, "waiting") && !options.with_stacks)
		write_wait_overview(out, &look);
	if (options.with_stacks && !options.full)
		write_stacks(out, &look, (struct look_style){ options.colour, options.full });
	write_earlier_findings(out, profile, options);
	struct totals totals = add_up(profile);
	write_extent(out, profile, &totals);
	write_calls_summary(out, &look, options.full ? 40 : 8);
	scoped(answers_fini) struct answers answers = { 0 };
	if (!options.answers)
		answers_find(&answers, profile, ANSWER_LINES);
	write_answers(out, options.answers ?: &answers);
	write_gpu_summary(out, profile, options.full ? 25 : 5);
	if (options.full)
		write_hottest(out, profile, &totals, 25);
	if (options.full || profile_meta_integer(profile, "rate_hz") == 0) {
		write_waits(out, profile, true, options.full ? 10 : 3);
		write_waits(out, profile, false, options.full ? 10 : 3);
	}
	if (options.full)
		write_gil_shares(out, profile);
	scoped_text unseen = { 0 };
	list_unseen(&unseen, profile, &totals, options.full ? SIZE_MAX : 5);
	if (unseen.len)
		text_printf(out, "\nWhat psamp could not see, or did\n%s", unseen.at);
	if (options.full && !same_string(verdict, "exited")) {
		scoped_text stacks = { 0 };
		write_stacks(&stacks, &look, (struct look_style){ options.colour, options.full });
		if (stacks.len)
			text_printf(out, "\nThe last look%s", stacks.at);
	}
}
