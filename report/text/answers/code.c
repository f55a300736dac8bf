// The user's own lines; and where those explain little, the modules and the hottest call path.
#include "report/analysis/call_tree.h"
#include "report/analysis/contest.h"
#include "report/analysis/story.h"
#include "report/text/answers/sheet.h"
#include "report/text/frame_text.h"

enum {
	MAX_LINES = 10,
	MAX_MODULES = 4,
	MAX_FUNCTIONS = 6,
	PATH_FRAMES = 9,
};

// Returns their share.
static double tell_own_lines(struct sheet *sheet)
{
	const struct profile *profile = sheet->profile;
	scoped(spots_fini) struct spots spots = { &sheet->ownership, .by_line = true };
	scoped(contest_fini) struct contest for_ranks = { 0 }; // by line
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		const struct frame_row *own = sheet->ownership.stacks[sample->stack].own;
		if (!own)
			continue;
		int64_t active_ns = view_weight_ns(profile, sample, VIEW_ACTIVE);
		spots_add(&spots, sample->stack, sample->thread, active_ns);
		if (cost_among_ranks(&sheet->places, sample) == COST_RANKS)
			contest_add(&for_ranks, frame_line_key(own), active_ns);
	}
	spots_finish(&spots);
	size_t count = 0, columns = 1;
	// Time that is spread thinly over many lines still has a largest few.
	for (; count < MIN(spots.all.len, MAX_LINES) &&
	       active_share(sheet, spots.all.at[count].time_ns) >= (count < 3 ? 0.5 : LEAST_SHARE);
	     count++) {
		scoped_text name = { 0 };
		frame_add_name(&name, spots.all.at[count].frame, 40);
		columns = MAX(columns, utf8_length(text_string(&name)));
	}
	sheet_begin_part(sheet, NULL);
	if (profile->own_code && !spots.total_ns)
		text_add(sheet_add(sheet, (struct evidence){ 0 }),
			 "--own matches no file or module that has any of this time.\n");
	sheet_begin_part(sheet, "Your code (share of the active time)");
	for (size_t i = 0; i < count; i++) {
		const struct spot *spot = &spots.all.at[i];
		struct text *out = sheet_add_share(
			sheet, spot->time_ns,
			(struct evidence){ "source", VIEW_ACTIVE, .frame = spot->frame });
		write_spot(out, profile, spot, columns);
		if (spot->call && active_share(sheet, spot->time_ns - spot->part_ns) >= LEAST_SHARE)
			text_printf(out, " (%.0f %%)", active_share(sheet, spot->part_ns));
		if ((int64_t)map_get(&for_ranks.times, frame_line_key(spot->frame), 0) >
		    spot->time_ns / 2)
			text_add(out, ", waiting for other ranks");
		text_char(out, '\n');
	}
	return active_share(sheet, spots.total_ns);
}

// Of the innermost frame that is in any.
static const char *module_of(const struct profile *profile, int64_t stack)
{
	for (; stack; stack = profile_stack(profile, stack)->parent) {
		const struct frame_row *frame = profile_leaf(profile, stack);
		if (frame->kind == FRAME_KERNEL)
			return "the kernel";
		if (frame->module)
			return profile_frame_module(profile, frame);
	}
	return NULL;
}

static void tell_modules(struct sheet *sheet)
{
	const struct profile *profile = sheet->profile;
	scoped_vec VEC(struct named_time) modules = { 0 };
	scoped(map_fini) struct map numbers = { 0 };
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		int64_t cpu_ns = view_weight_ns(profile, sample, VIEW_CPU);
		const char *path = cpu_ns ? module_of(profile, sample->stack) : NULL;
		if (!path)
			continue;
		bool added;
		size_t number = map_number(&numbers, (uintptr_t)path, 0, &added);
		if (added)
			vec_push(&modules, { .name = path_base(path) });
		int64_t *time_ns = &vec_item(&modules, number - 1)->time_ns;
		*time_ns = sum_ns(*time_ns, cpu_ns);
	}
	vec_sort(&modules, compare_named_times);
	if (!modules.len)
		return;
	sheet_begin_part(sheet, NULL);
	struct text *out = sheet_add(sheet, (struct evidence){ "functions", .view = VIEW_CPU });
	text_add(out, "CPU time by module:");
	for (size_t i = 0;
	     i < MIN(modules.len, MAX_MODULES) &&
	     (!i || percent_of(modules.at[i].time_ns, sheet->budget.cpu_ns) >= LEAST_SHARE);
	     i++) {
		text_add(out, i ? ", " : " ");
		text_printable_cut(out, modules.at[i].name, 32);
		text_printf(out, " %.0f %%",
			    percent_of(modules.at[i].time_ns, sheet->budget.cpu_ns));
	}
	text_char(out, '\n');
}

// From the root by the widest child, for as long as that is a good part of its parent.
static uint32_t find_hottest(const struct call_tree *tree)
{
	scoped_free uint32_t *widest = must_calloc(tree->nodes.len, sizeof(*widest));
	for (uint32_t i = 1; i < tree->nodes.len; i++) {
		uint32_t *best = &widest[tree->nodes.at[i].parent];
		*best = !*best || tree->nodes.at[i].total_ns > tree->nodes.at[*best].total_ns
				? i
				: *best;
	}
	uint32_t node = 0;
	while (widest[node] &&
	       tree->nodes.at[widest[node]].total_ns >=
		       MAX(tree->nodes.at[node].total_ns / 4, tree->nodes.at[0].total_ns / 10))
		node = widest[node];
	return node;
}

static void tell_hottest_path(struct sheet *sheet, enum view view)
{
	scoped(call_tree_fini) struct call_tree tree;
	call_tree_build(&tree, sheet->profile, view);
	const struct call_node *path[PATH_FRAMES], *node = &tree.nodes.at[find_hottest(&tree)];
	size_t count = 0;
	for (; node->depth && count < PATH_FRAMES; node = &tree.nodes.at[node->parent])
		if (node->frame && node->frame->kind != FRAME_MARKER &&
		    frame_has_name(sheet->profile, node->frame) &&
		    !starts_with(node->name, "__libc_start") &&
		    !same_string(node->name, "runtime.goexit") &&
		    (!count || path[count - 1]->name != node->name))
			path[count++] = node;
	if (!count)
		return;
	sheet_begin_part(
		sheet,
		view == VIEW_CPU
			? "Hottest call path (share of the CPU time; functions with no name are left out)"
			: "Hottest call path (share of the active time; functions with no name are left out)");
	double told = percent_of(path[count - 1]->total_ns, tree.nodes.at[0].total_ns);
	struct text *out =
		sheet_add(sheet, (struct evidence){ "flamegraph", view, .frame = path[0]->frame });
	text_printf(out, "  %3.0f %%  ", told);
	while (count--) {
		scoped_text step = { 0 };
		frame_add_name(&step, path[count]->frame, 40);
		double share = percent_of(path[count]->total_ns, tree.nodes.at[0].total_ns);
		if (told - share >= (count ? 10 : 1))
			text_printf(&step, " (%.0f %%)", told = share);
		wrap_for(out, step.len + 2, UNDER_SHARE);
		text_printf(out, "%s%s", step.at, count ? " \u2192 " : "\n");
	}
}

static const struct frame_row *frame_of(const struct profile *profile,
					const struct function_row *row)
{
	table_each(frame_row, frame, &profile->tables[TABLE_FRAMES])
		if (frame->function == row->function && frame->file == row->file &&
		    same_string(frame->module
					? path_base(profile_frame_module(profile, frame) ?: "")
					: NULL,
				row->module_name))
			return frame;
	return NULL;
}

// Of a function with no name: the nearest caller with one, where it took longest.
static const struct frame_row *named_caller(struct sheet *sheet, const struct frame_row *function)
{
	const struct profile *profile = sheet->profile;
	scoped(contest_fini) struct contest callers = { 0 };
	const struct frame_row *best = NULL;
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		int64_t stack = sample->stack;
		if (!stack || profile_leaf(profile, stack)->function != function->function)
			continue;
		while (stack && !frame_has_name(profile, profile_leaf(profile, stack)))
			stack = profile_stack(profile, stack)->parent;
		if (!stack)
			continue;
		const struct frame_row *caller = profile_leaf(profile, stack);
		int64_t time_ns = view_weight_ns(profile, sample, VIEW_CPU);
		if (time_ns && contest_add(&callers, (uintptr_t)caller->function, time_ns))
			best = caller;
	}
	return best && !starts_with(best->function, "__libc_start") ? best : NULL;
}

static void tell_functions(struct sheet *sheet)
{
	sheet_begin_part(sheet, "Hottest functions (their own share of the CPU time)");
	size_t count = 0;
	table_each(function_row, row, &sheet->profile->tables[TABLE_FUNCTIONS]) {
		double share = percent_of(row->self_cpu_ns, sheet->budget.cpu_ns);
		if (count++ == MAX_FUNCTIONS || share < LEAST_SHARE)
			break;
		const struct frame_row *frame = frame_of(sheet->profile, row);
		struct text *out = sheet_add(
			sheet, (struct evidence){ "functions", VIEW_CPU, .frame = frame });
		text_printf(out, "  %3.0f %%  ", share);
		frame_add_name(out, &(struct frame_row){ .function = row->function }, 56);
		if (row->module_name && !starts_with(row->function, row->module_name)) {
			text_add(out, ", in ");
			text_printable_cut(out, row->module_name, 32);
		}
		const struct frame_row *caller = frame && !frame_has_name(sheet->profile, frame)
							 ? named_caller(sheet, frame)
							 : NULL;
		if (caller) {
			text_add(out, ", under ");
			frame_add_name(out, caller, 40);
		}
		text_char(out, '\n');
	}
}

void tell_code(struct sheet *sheet)
{
	if (tell_own_lines(sheet) >= 50 || !sheet->budget.active_ns)
		return;
	bool computes = active_share(sheet, sheet->budget.cpu_ns) >= 10;
	if (computes)
		tell_modules(sheet);
	tell_hottest_path(sheet, computes ? VIEW_CPU : VIEW_ACTIVE);
	if (computes)
		tell_functions(sheet);
}

static bool has_module(const struct profile *profile, const char *prefix)
{
	table_each(module_row, module, &profile->tables[TABLE_MODULES])
		if (starts_with(path_base(module->path ?: ""), prefix))
			return true;
	return false;
}

void tell_jit(struct sheet *sheet)
{
	static const struct {
		const char *module, *advice;
	} runtimes[] = {
		{ "libnode.so", "run node with --perf-basic-prof" },
		{ "node", "run node with --perf-basic-prof" },
		{ "libjvm.so",
		  "run java with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit" },
		{ "libcoreclr.so", "set DOTNET_PerfMapEnabled=1" },
		{ "libllvmlite.so",
		  "set NUMBA_DISABLE_JIT=1, which runs it as plain Python; Numba can write no perf map" },
		{ "", "have its runtime write /tmp/perf-PID.map" },
	};
	int64_t unnamed_ns = 0;
	table_each(function_row, row, &sheet->profile->tables[TABLE_FUNCTIONS])
		unnamed_ns = sum_ns(unnamed_ns,
				    same_string(row->function, "[jit]") ? row->total_cpu_ns : 0);
	double share = percent_of(unnamed_ns, sheet->budget.cpu_ns);
	if (share < 10)
		return;
	size_t known = 0;
	while (known < ARRAY_SIZE(runtimes) - 1 &&
	       !has_module(sheet->profile, runtimes[known].module))
		known++;
	sheet_begin_part(sheet, NULL);
	struct text *out = sheet_add(sheet, (struct evidence){ "functions", .view = VIEW_CPU });
	text_printf(out,
		    "%.0f %% of the CPU time is in or under JIT code with no names. To get them, ",
		    share);
	wrap_for(out, strlen(runtimes[known].advice), "  ");
	text_printf(out, "%s.\n", runtimes[known].advice);
}
