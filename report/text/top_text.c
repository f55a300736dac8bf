#include "report/text/top_text.h"

#include <inttypes.h>

#include "report/analysis/labels.h"
#include "report/analysis/view.h"
#include "report/text/frame_text.h"
#include "report/text/look_text.h"

struct busy_thread {
	const struct look_thread *seen;
	int64_t cpu_ns;
};

struct hot_function {
	const char *name;
	int64_t own_ns, total_ns;
};

static double percent(int64_t part, int64_t whole)
{
	return 100.0 * (double)part / (double)MAX(whole, 1);
}

static size_t count_lines(const struct text *text)
{
	size_t count = 0;
	for (size_t i = 0; i < text->len; i++)
		count += text->at[i] == '\n';
	return count;
}

// Among the idle, those that wait for someone come first.
static int compare_threads(const void *first, const void *second)
{
	const struct busy_thread *a = first, *b = second;
	bool a_held = a->seen->waits.len && a->seen->waits.at[0].holder_process,
	     b_held = b->seen->waits.len && b->seen->waits.at[0].holder_process;
	if (a->cpu_ns != b->cpu_ns)
		return COMPARE(b->cpu_ns, a->cpu_ns);
	return a_held != b_held ? COMPARE(b_held, a_held)
				: COMPARE(a->seen->thread->tid, b->seen->thread->tid);
}

static void write_thread(struct text *out, const struct look *look, const struct busy_thread *busy)
{
	const struct look_thread *seen = busy->seen;
	text_printf(out, "%8" PRId64, seen->thread->tid);
	if (profile_meta_integer(look->profile, "rate_hz"))
		text_printf(
			out, " %5.0f  ",
			percent(busy->cpu_ns, profile_meta_integer(look->profile, "duration_ns")));
	else
		text_add(out, "     -  ");
	size_t start = out->len;
	text_printable_cut(out, seen->thread->name ?: "", 15);
	text_pad(out, start, 17);
	const struct frame_row *frame = stack_own_frame(look->profile, seen->sample.stack);
	scoped_text place = { 0 }, holders = { 0 };
	if (frame) {
		frame_add_name(&place, frame, 30);
		text_char(&place, ' ');
		frame_add_place(&place, frame);
	}
	text_printable_cut(out, text_string(&place), 30);
	text_pad(out, start, 49);
	if (look_description(seen))
		text_printable(out, look_description(seen));
	else
		write_state_title(out, seen->sample.state, seen->sample.syscall);
	write_holders(&holders, look, seen);
	text_printf(out, "%s%s\n", holders.len ? ", " : "", text_string(&holders));
}

static void write_threads(struct text *out, const struct look *look, size_t rows)
{
	const struct profile *profile = look->profile;
	scoped_free int64_t *cpu_ns = must_calloc(look->threads.len, sizeof(*cpu_ns));
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES])
		cpu_ns[sample->thread] = sum_ns(cpu_ns[sample->thread], sample->cpu_ns);
	scoped_vec VEC(struct busy_thread) threads = { 0 };
	vec_each(seen, &look->threads)
		if (seen->sample.thread && thread_is_target(profile, seen->thread))
			vec_push(&threads, { seen, cpu_ns[seen->thread->thread] });
	vec_sort(&threads, compare_threads);
	text_printf(out, "\n%-8s %5s  %-17s%-32s%s\n", "Thread", "CPU%", "Name", "Where", "Doing");
	size_t shown = threads.len <= rows ? threads.len : rows - 1;
	for (size_t i = 0; i < shown; i++)
		write_thread(out, look, &threads.at[i]);
	if (shown < threads.len)
		text_printf(out, "  and %zu more\n", threads.len - shown);
}

static int compare_functions(const void *a, const void *b)
{
	return COMPARE(((const struct hot_function *)b)->own_ns,
		       ((const struct hot_function *)a)->own_ns);
}

static void write_functions(struct text *out, struct profile *const *profiles, size_t count,
			    size_t rows)
{
	scoped_vec VEC(struct hot_function) functions = { 0 };
	scoped(strings_fini) struct strings names = { 0 };
	scoped(map_fini) struct map numbers = { 0 };
	int64_t cpu_ns = 0, span_ns = 0;
	for (size_t i = 0; i < count; i++) {
		span_ns += profile_meta_integer(profiles[i], "duration_ns");
		table_each(function_row, row, &profiles[i]->tables[TABLE_FUNCTIONS]) {
			bool added;
			size_t number = map_number(&numbers,
						   (uintptr_t)strings_intern(&names, row->function),
						   0, &added);
			if (added)
				vec_push(&functions, { .name = row->function });
			vec_item(&functions, number - 1)->own_ns += row->self_cpu_ns;
			vec_item(&functions, number - 1)->total_ns += row->total_cpu_ns;
			cpu_ns += row->self_cpu_ns;
		}
	}
	vec_sort(&functions, compare_functions);
	for (size_t i = 0; i < MIN(functions.len, rows) && functions.at[i].own_ns; i++) {
		if (i == 0)
			text_printf(
				out,
				"\nHottest functions of the last %.0f s (CPU time: own, with callees)\n",
				MAX((double)span_ns / SECOND, 1));
		text_printf(out, "  %5.1f%% %5.1f%%  ", percent(functions.at[i].own_ns, cpu_ns),
			    percent(functions.at[i].total_ns, cpu_ns));
		frame_add_name(out, &(struct frame_row){ .function = functions.at[i].name }, 200);
		text_char(out, '\n');
	}
}

void write_top(struct text *out, struct profile *const *profiles, size_t count, size_t rows)
{
	enum {
		HEADING_ROWS = 2,
		FEWEST_ROWS = 2
	};
	scoped(look_fini) struct look look;
	look_init_last(&look, profiles[count - 1]);
	write_verdict(out, &look, false);
	scoped_text functions = { 0 };
	write_functions(&functions, profiles, count, MAX(rows / 3, FEWEST_ROWS));
	size_t taken = count_lines(out) + count_lines(&functions) + HEADING_ROWS;
	write_threads(out, &look, MAX(rows, taken + FEWEST_ROWS) - taken);
	text_add(out, text_string(&functions));
}
