#include "report/text/top_text.h"

#include <inttypes.h>

#include "report/analysis/labels.h"
#include "report/analysis/view.h"
#include "report/text/frame_list.h"
#include "report/text/frame_text.h"
#include "report/text/look_text.h"
#include "report/text/parties_text.h"

const char *const top_order_words[TOP_ORDER_COUNT] = { "CPU", "wait", "name", "id" };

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

// Each line that is too long goes on in the next, from a space if it has one.
static void write_wrapped_lines(struct text *out, const char *lines, size_t columns)
{
	for (size_t indent = 0; *lines;) {
		const char *end = lines, *space = NULL;
		for (size_t width = indent; *end && *end != '\n' && width < columns; width++) {
			space = *end == ' ' && width > columns / 2 ? end : space;
			utf8_next(&end);
		}
		bool fits = !*end || *end == '\n';
		end = fits || *end == ' ' || !space ? end : space;
		text_printf(out, "%*s%.*s\n", (int)indent, "", (int)(end - lines), lines);
		lines = end + (*end == '\n' || *end == ' ');
		indent = fits ? 0 : MIN(6, columns / 4);
	}
}

static bool waits_for_someone(const struct look_thread *seen)
{
	return seen->waits.len && seen->waits.at[0].holder_process;
}

static int compare_threads(const void *first, const void *second, void *view)
{
	const struct busy_thread *a = first, *b = second;
	enum top_order order = ((const struct top_view *)view)->order;
	int by_cpu = COMPARE(b->cpu_ns, a->cpu_ns),
	    by_wait = COMPARE(waits_for_someone(b->seen), waits_for_someone(a->seen));
	int result = order == TOP_BY_CPU    ? by_cpu ?: by_wait
		     : order == TOP_BY_WAIT ? by_wait ?: by_cpu
		     : order == TOP_BY_NAME
			     ? strverscmp(a->seen->thread->name ?: "", b->seen->thread->name ?: "")
			     : 0;
	return result ?: COMPARE(a->seen->thread->tid, b->seen->thread->tid);
}

struct busy_threads {
	struct busy_thread *at;
	size_t len, cap;
};

static void list_threads(const struct look *look, struct top_view *view,
			 struct busy_threads *threads)
{
	const struct profile *profile = look->profile;
	scoped_free int64_t *cpu_ns = must_calloc(look->threads.len, sizeof(*cpu_ns));
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES])
		cpu_ns[sample->thread] = sum_ns(cpu_ns[sample->thread], sample->cpu_ns);
	vec_each(seen, &look->threads)
		if (seen->sample.thread && thread_is_target(profile, seen->thread))
			vec_push(threads, { seen, cpu_ns[seen->thread->thread] });
	if (threads->len)
		qsort_r(threads->at, threads->len, sizeof(*threads->at), compare_threads, view);
}

// Returns the chosen one's index, or -1.
static int64_t take_steps(struct top_view *view, const struct busy_threads *threads)
{
	int64_t index = -1;
	vec_each(busy, threads)
		index = busy->seen->thread->tid == view->chosen_tid ? busy - threads->at : index;
	if (threads->len && (view->steps || view->shows_stack))
		index = MIN(MAX(index + view->steps, 0), (int64_t)threads->len - 1);
	view->steps = 0;
	view->chosen_tid = index < 0 ? 0 : threads->at[index].seen->thread->tid;
	return index;
}

// The description is cut to leave room for the holders.
static void write_doing(struct text *out, const struct look *look, const struct look_thread *seen,
			size_t columns)
{
	scoped_text holders = { 0 };
	write_holders(&holders, look, seen);
	size_t taken = utf8_length(text_string(&holders)) + strlen(", ");
	if (look_description(seen))
		text_printable_cut(out, look_description(seen),
				   holders.len && columns > taken + 4 ? columns - taken : SIZE_MAX);
	else
		write_state_title(out, seen->sample.state, seen->sample.syscall);
	text_printf(out, "%s%s", holders.len ? ", " : "", text_string(&holders));
}

enum {
	NUMBER_COLUMNS = 14
};

static size_t name_columns(const struct top_view *view)
{
	return view->columns < 100 ? 11 : 17;
}

static size_t place_columns(const struct top_view *view)
{
	return MIN(MAX(view->columns * 3 / 10, 12), 48);
}

static void add_row(struct text *out, const struct top_view *view, const struct text *row)
{
	if (view->is_log) {
		write_wrapped_lines(out, row->at, view->columns);
		return;
	}
	text_printable_cut(out, row->at, view->columns);
	text_char(out, '\n');
}

// The threads of a pool differ in the number at the end.
static void write_name(struct text *out, const char *name, size_t columns)
{
	const char *number = name + strlen(name);
	while (number > name && strlen(number) < 3 && strchr("0123456789", number[-1]))
		number--;
	scoped_free char *head = must_format("%.*s", (int)(number - name), name);
	text_printable_cut(out, head, columns - strlen(number));
	text_add(out, number);
}

static void write_thread(struct text *out, const struct look *look, const struct top_view *view,
			 const struct busy_thread *busy)
{
	const struct look_thread *seen = busy->seen;
	scoped_text row = { 0 }, place = { 0 };
	text_printf(&row, "%c%7" PRId64, seen->thread->tid == view->chosen_tid ? '>' : ' ',
		    seen->thread->tid);
	if (profile_meta_integer(look->profile, "rate_hz"))
		text_printf(
			&row, " %4.0f ",
			percent(busy->cpu_ns, profile_meta_integer(look->profile, "duration_ns")));
	else
		text_add(&row, "    - ");
	write_name(&row, seen->thread->name ?: "", name_columns(view) - 1);
	text_pad(&row, 0, NUMBER_COLUMNS + name_columns(view));
	const struct frame_row *frame = stack_own_frame(look->profile, seen->sample.stack);
	if (frame) {
		scoped_text line = { 0 };
		text_add(&line, frame->file ? " " : "");
		frame_add_place(&line, frame);
		size_t room = place_columns(view) - 1;
		frame_add_name(&place, frame,
			       MAX(room - MIN(utf8_length(text_string(&line)), room), room / 2));
		text_add(&place, text_string(&line));
	}
	text_printable_cut(&row, text_string(&place), place_columns(view) - 1);
	text_pad(&row, 0, NUMBER_COLUMNS + name_columns(view) + place_columns(view));
	write_doing(&row, look, seen,
		    view->is_log ? SIZE_MAX
				 : view->columns - MIN(utf8_length(row.at), view->columns));
	add_row(out, view, &row);
}

static void write_process(struct text *out, const struct look *look, const struct top_view *view,
			  const struct process_row *process)
{
	scoped_text row = { 0 };
	text_char(&row, ' ');
	write_process_title(&row, look->profile, process);
	text_add(&row, ": ");
	text_printable_cut(&row, process->title ?: process->command ?: "", 400);
	add_row(out, view, &row);
}

// From `first` on, with a line for the process wherever that changes. Returns the index after the
// last that fits.
static size_t write_rows(struct text *out, const struct look *look, const struct top_view *view,
			 const struct busy_threads *threads, size_t first, size_t rows)
{
	size_t index = first;
	for (size_t used = 0; index < threads->len; index++) {
		const struct look_thread *seen = threads->at[index].seen;
		bool is_new =
			index == first || seen->process != threads->at[index - 1].seen->process;
		used += 1 + is_new;
		if (index > first && used + (index + 1 < threads->len || first) > rows)
			break;
		if (is_new)
			write_process(out, look, view, seen->process);
		write_thread(out, look, view, &threads->at[index]);
	}
	return index;
}

static void write_threads(struct text *out, const struct look *look, const struct top_view *view,
			  const struct busy_threads *threads, int64_t chosen, size_t rows)
{
	text_printf(out, "\n%-8s %4s %-*s%-*s%s\n", "Thread", "CPU%", (int)name_columns(view),
		    "Name", (int)place_columns(view), "Where", "Doing");
	size_t start = out->len, first = (size_t)MAX(chosen - (int64_t)rows, 0), end;
	while ((int64_t)(end = write_rows(out, look, view, threads, first, rows)) <= chosen) {
		text_truncate(out, start);
		first++;
	}
	if (end - first < threads->len)
		text_printf(out, "  and %zu more\n", threads->len - (end - first));
}

// With its innermost frames, if not all fit.
static void write_stack(struct text *out, const struct look *look, const struct look_thread *seen,
			const struct top_view *view, size_t rows)
{
	scoped_text all = { 0 };
	text_add(&all, "\nThread ");
	write_thread_label(&all, seen->thread);
	text_add(&all, ": ");
	write_doing(&all, look, seen, SIZE_MAX);
	text_char(&all, '\n');
	write_frame_list(&all, look, seen->sample.stack, false);
	write_wrapped_lines(out, all.at, view->columns);
	const char *end = text_string(out);
	for (size_t row = 0; *end && row < rows; row++)
		end = strchr(end, '\n') + 1;
	text_truncate(out, (size_t)(end - text_string(out)));
}

static int compare_functions(const void *a, const void *b)
{
	return COMPARE(((const struct hot_function *)b)->own_ns,
		       ((const struct hot_function *)a)->own_ns);
}

static void write_functions(struct text *out, struct profile *const *profiles, size_t count,
			    size_t rows, size_t columns)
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
		frame_add_name(out, &(struct frame_row){ .function = functions.at[i].name },
			       MAX(columns, 30) - 17);
		text_char(out, '\n');
	}
}

void write_top(struct text *out, struct profile *const *profiles, size_t count,
	       struct top_view *view)
{
	enum {
		HEADING_ROWS = 2,
		FEWEST_ROWS = 3
	};
	scoped(look_fini) struct look look;
	look_init_last(&look, profiles[count - 1]);
	scoped_text verdict = { 0 }, below = { 0 };
	write_verdict(&verdict, &look, false);
	// A stack needs the room, so only the verdict's first line stays.
	if (view->shows_stack)
		text_truncate(&verdict, strcspn(text_string(&verdict), "\n"));
	write_wrapped_lines(out, text_string(&verdict), view->columns);
	scoped_vec struct busy_threads threads = { 0 };
	list_threads(&look, view, &threads);
	int64_t chosen = take_steps(view, &threads);
	size_t left = MAX(view->rows, count_lines(text_string(out)) + HEADING_ROWS + FEWEST_ROWS) -
		      count_lines(text_string(out)) - HEADING_ROWS;
	if (view->shows_stack && chosen >= 0)
		write_stack(&below, &look, threads.at[chosen].seen, view,
			    left - MIN(MAX(left / 4, FEWEST_ROWS), threads.len + 1));
	else if (left > 2 * (size_t)FEWEST_ROWS)
		write_functions(&below, profiles, count, left / 3, view->columns);
	write_threads(out, &look, view, &threads, chosen, left - count_lines(text_string(&below)));
	text_add(out, text_string(&below));
}
