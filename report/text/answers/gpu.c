// Whether the GPU or the host is the limit, and which of the user's lines that comes from.
#include <inttypes.h>
#include <math.h>

#include "report/analysis/gpu.h"
#include "report/analysis/gpu_use.h"
#include "report/analysis/launch_lines.h"
#include "report/text/answers/sheet.h"

enum {
	MAX_GAPS = 3,
	MAX_LINES = 4,
	MAX_CALLS = 3,
	// In percent of the time.
	MOSTLY_BUSY = 80,
	MOSTLY_IDLE = 50,
	NOTABLE = 5,
};

static const char *limit_of(const struct gpu_use *use, int64_t span_ns)
{
	int64_t window_ns = use->last_ns - use->first_ns;
	if (percent_of(use->busy_ns, window_ns) < MOSTLY_IDLE)
		return "The host is the limit";
	if (percent_of(use->busy_ns, span_ns) < MOSTLY_IDLE)
		return "The host is the limit, with its time before and after the GPU's work";
	if (percent_of(use->busy_ns, window_ns) < MOSTLY_BUSY)
		return "The host and the GPU take turns";
	return 2 * use->kernel_ns < use->busy_ns ? "Copies are the limit" : "The GPU is the limit";
}

static void tell_limit(struct sheet *sheet, const struct gpu_use *use, int64_t span_ns)
{
	const struct profile *profile = sheet->profile;
	struct text *out = sheet_add(sheet, (struct evidence){ "timeline", VIEW_WALL,
							       .start_ns = use->first_ns,
							       .end_ns = use->last_ns });
	text_printf(out, "%s: ", limit_of(use, span_ns));
	wrap_for(out, 40, "  ");
	write_gpu_label(out, profile, profile_row(profile, TABLE_GPUS, use->gpu));
	text_printf(out, " was busy for %.0f %% of the time, ", percent_of(use->busy_ns, span_ns));
	wrap_for(out, 44, "  ");
	text_printf(out, "and %.0f %% from its first work to its last.\n",
		    percent_of(use->busy_ns, use->last_ns - use->first_ns));
	int64_t lost = 0;
	table_scan_each(gpu_kernel_row, kernel, &profile->tables[TABLE_GPU_KERNELS])
		lost += kernel->gpu == use->gpu && same_string(kernel->status, "lost");
	if (percent_of(lost, (int64_t)profile->tables[TABLE_GPU_KERNELS].len) >= NOTABLE)
		text_printf(out, "  That leaves out %" PRId64 " kernel%s with no times.\n", lost,
			    plural(lost));
}

// Of the threads that launch kernels. The runtime's own waits lie within those of --api.
static void write_waits(struct text *out, const struct profile *profile)
{
	scoped_free bool *launches =
		must_calloc(profile->tables[TABLE_THREADS].len + 1, sizeof(bool));
	table_scan_each(gpu_kernel_row, kernel, &profile->tables[TABLE_GPU_KERNELS])
		launches[kernel->thread] = true;
	table_scan_each(gpu_copy_row, copy, &profile->tables[TABLE_GPU_COPIES])
		launches[copy->thread] = true;
	scoped_vec VEC(struct named_time) calls = { 0 };
	scoped(map_fini) struct map numbers = { 0 }, waiters = { 0 };
	int64_t total_ns = 0, runtime_ns = 0;
	table_scan_each(range_row, range, &profile->tables[TABLE_RANGES]) {
		if (range->start_ns < 0 || range->end_ns < range->start_ns ||
		    !range_awaits_gpu(range))
			continue;
		int64_t time_ns = range->end_ns - range->start_ns;
		bool is_runtimes = same_string(range->domain, "hsa");
		if (is_runtimes && !launches[range->thread])
			continue;
		map_put(&waiters, (uint64_t)range->thread, 0, 1);
		if (is_runtimes) {
			runtime_ns = sum_ns(runtime_ns, time_ns);
			continue;
		}
		bool added;
		size_t number = map_number(&numbers, (uintptr_t)range->name, 0, &added);
		if (added)
			vec_push(&calls, { .name = range->name });
		struct named_time *call = vec_item(&calls, number - 1);
		call->time_ns = sum_ns(call->time_ns, time_ns);
		total_ns = sum_ns(total_ns, time_ns);
	}
	if (!total_ns && !runtime_ns)
		return;
	vec_sort(&calls, compare_named_times);
	text_add(out, "  The host waited for it for ");
	text_duration(out, total_ns ?: runtime_ns);
	if (waiters.len > 1)
		text_printf(out, ", summed over %zu threads", waiters.len);
	for (size_t i = 0;
	     i < MIN(calls.len, MAX_CALLS) && percent_of(calls.at[i].time_ns, total_ns) >= NOTABLE;
	     i++) {
		text_add(out, i ? ", " : ": ");
		wrap_for(out, strlen(calls.at[i].name) + 10, "    ");
		text_printable_cut(out, calls.at[i].name, 40);
		text_printf(out, " %.0f %%", percent_of(calls.at[i].time_ns, total_ns));
	}
	text_add(out, ".\n");
}

static void tell_copies_and_waits(struct sheet *sheet)
{
	const struct profile *profile = sheet->profile;
	int64_t time_ns = 0, bytes = 0, count = (int64_t)profile->tables[TABLE_GPU_COPIES].len;
	table_scan_each(gpu_copy_row, copy, &profile->tables[TABLE_GPU_COPIES]) {
		// To map a buffer, OpenCL need not move any of it.
		if (!strstr(copy->name ?: "", "Map"))
			bytes = sum_ns(bytes, MAX(copy->bytes, 0));
		if (copy->start_ns >= 0 && copy->end_ns > copy->start_ns)
			time_ns = sum_ns(time_ns, copy->end_ns - copy->start_ns);
	}
	struct text *out = &vec_last(&vec_last(sheet->answers).answers).lines;
	if (count) {
		text_printf(out, "  %" PRId64 " %s ", count, count == 1 ? "copy" : "copies");
		if (bytes) {
			text_add(out, "moved ");
			if (bytes < 10 * (int64_t)MIB)
				text_printf(out, "%.0f KiB", ceil((double)bytes / KIB));
			else
				write_bytes(out, bytes);
		}
		text_add(out, bytes ? " in " : "took ");
		text_duration(out, time_ns);
		text_add(out, ".\n");
	}
	write_waits(out, profile);
}

static int compare_places(const void *first, const void *second)
{
	const struct gpu_gap *a = first, *b = second;
	return COMPARE(a->thread, b->thread) ?: COMPARE(a->start_ns, b->start_ns);
}

// The gaps are sorted by thread and time. Returns the one in which the thread was then, or NULL.
static const struct gpu_gap *gap_at(const struct gpu_gap *gaps, size_t count, int64_t thread,
				    int64_t time_ns)
{
	size_t low = 0, high = count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (compare_places(&gaps[middle],
				   &(struct gpu_gap){ thread, .start_ns = time_ns }) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low && gaps[low - 1].thread == thread && gaps[low - 1].end_ns >= time_ns
		       ? &gaps[low - 1]
		       : NULL;
}

// A row of samples ends at an instant at which its stack was seen. Most gaps are far shorter than
// the time between two samples, so it is that instant which counts.
static void add_gaps(struct spots *spots, const struct profile *profile, const struct gpu_gap *gaps,
		     size_t count)
{
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		int64_t end_ns = time_after(sample->time_ns, sample->duration_ns);
		const struct gpu_gap *gap = sample->duration_ns > 1
						    ? gap_at(gaps, count, sample->thread, end_ns)
						    : NULL;
		if (gap)
			spots_add(spots, sample->stack, sample->thread,
				  MAX(end_ns - MAX(gap->start_ns, sample->time_ns),
				      sample->duration_ns / MAX(sample->count, 1)));
	}
	spots_finish(spots);
}

static void tell_lines(struct sheet *sheet, const struct spots *spots, int64_t whole_ns,
		       const char *heading)
{
	sheet_begin_part(sheet, heading);
	for (size_t i = 0; i < MIN(spots->all.len, MAX_LINES) &&
			   percent_of(spots->all.at[i].time_ns, whole_ns) >= LEAST_SHARE;
	     i++) {
		const struct spot *spot = &spots->all.at[i];
		struct text *out =
			sheet_add(sheet, (struct evidence){ spot->is_own ? "source" : NULL,
							    VIEW_WALL, .frame = spot->frame });
		text_printf(out, "  %3.0f %%  ", percent_of(spot->time_ns, whole_ns));
		write_spot(out, sheet->profile, spot, 0);
		text_char(out, '\n');
	}
}

static int compare_lengths(const void *first, const void *second)
{
	const struct gpu_gap *a = first, *b = second;
	return COMPARE(b->end_ns - b->start_ns, a->end_ns - a->start_ns)
		       ?: COMPARE(a->start_ns, b->start_ns);
}

static void tell_gap(struct sheet *sheet, const struct gpu_gap *gap)
{
	scoped(spots_fini) struct spots spots = { &sheet->ownership, .by_line = true };
	table_scan_each(sample_row, sample, &sheet->profile->tables[TABLE_SAMPLES]) {
		int64_t end_ns = MIN(time_after(sample->time_ns, sample->duration_ns), gap->end_ns),
			start_ns = MAX(sample->time_ns, gap->start_ns);
		// Its stack was first seen one period after its start.
		int64_t seen_ns =
			time_after(sample->time_ns, sample->duration_ns / MAX(sample->count, 1));
		if (sample->thread == gap->thread && end_ns > start_ns && seen_ns <= gap->end_ns)
			spots_add(&spots, sample->stack, sample->thread, end_ns - start_ns);
	}
	spots_finish(&spots);
	struct text *out = sheet_add(
		sheet, (struct evidence){ "timeline", VIEW_WALL, .thread = gap->thread,
					  .start_ns = gap->start_ns, .end_ns = gap->end_ns });
	scoped_text length = { 0 };
	text_fine_duration(&length, gap->end_ns - gap->start_ns);
	text_printf(out, "  %8s at %.3f s", length.at, (double)gap->start_ns / SECOND);
	if (gap->submit_ns >= 0 && gap->submit_ns - gap->start_ns < gap->end_ns - gap->submit_ns) {
		text_add(out, ", mostly after the next work had been launched");
	} else if (spots.all.len) {
		text_add(out, ", in ");
		write_spot(out, sheet->profile, spots.all.at, 0);
	}
	text_char(out, '\n');
}

static void tell_idleness(struct sheet *sheet, struct gpu_use *use)
{
	int64_t window_ns = use->last_ns - use->first_ns;
	if (percent_of(window_ns - use->busy_ns, window_ns) < NOTABLE)
		return;
	vec_sort(&use->gaps, compare_places);
	scoped(spots_fini) struct spots spots = { &sheet->ownership, .by_line = true };
	add_gaps(&spots, sheet->profile, use->gaps.at, use->gaps.len);
	tell_lines(sheet, &spots, spots.total_ns,
		   "While the GPU was idle, the thread that it waited for was in");
	vec_sort(&use->gaps, compare_lengths);
	sheet_begin_part(sheet, "Its longest idle gaps");
	for (size_t i = 0; i < MIN(use->gaps.len, MAX_GAPS); i++)
		tell_gap(sheet, &use->gaps.at[i]);
}

static bool has_domain(const struct profile *profile, const char *domain)
{
	table_each(call_row, row, &profile->tables[TABLE_CALLS])
		if (same_string(row->domain, domain))
			return true;
	return false;
}

static void tell_launches(struct sheet *sheet)
{
	const struct profile *profile = sheet->profile;
	scoped(spots_fini) struct spots spots = { &sheet->ownership, .by_line = true };
	int64_t total_ns = spots_add_launches(&spots, profile);
	tell_lines(sheet, &spots, total_ns, "GPU time by the line that launched it");
	if (spots.total_ns || has_domain(profile, "hip") || has_domain(profile, "opencl") ||
	    !profile->tables[TABLE_SAMPLES].len || !profile->tables[TABLE_GPU_KERNELS].len)
		return;
	sheet_begin_part(sheet, NULL);
	text_add(sheet_add(sheet, (struct evidence){ 0 }),
		 "`psamp run --api hip` says which of your lines launch the kernels.\n");
}

// The option that would record the kernels of the library that the frame is in, or NULL.
static const char *option_for(const struct profile *profile, const struct frame_row *frame)
{
	static const char *const opencl[] = { "libpocl",	 "libamdocl",	"libnvidia-opencl",
					      "libigdrcl",	 "libintelocl", "libMesaOpenCL",
					      "libRusticlOpenCL" };
	const char *name = path_base(profile_frame_module(profile, frame) ?: "");
	for (size_t i = 0; i < ARRAY_SIZE(opencl); i++)
		if (starts_with(name, opencl[i]))
			return has_domain(profile, "opencl") ? NULL : "--api opencl";
	return starts_with(name, "libamdhip64") || starts_with(name, "libhsa-runtime") ? "--gpu on"
										       : NULL;
}

static bool has_said_why(const struct profile *profile)
{
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS])
		if (starts_with(row->code ?: "", "gpu-") || starts_with(row->code ?: "", "opencl-"))
			return true;
	return false;
}

// Many programs load such a library and never use it, so it has to be on an active stack. AMD's
// OpenCL calls its HSA runtime, so the outermost decides.
static void tell_unrecorded(struct sheet *sheet)
{
	const struct profile *profile = sheet->profile;
	scoped_free const char **options =
		must_calloc(profile->tables[TABLE_STACKS].len + 1, sizeof(*options));
	bool any = false;
	table_each(module_row, module, &profile->tables[TABLE_MODULES]) {
		if (strstr(module->path ?: "", "/libpsamp-"))
			return;
		any = any || option_for(profile, &(struct frame_row){ .module = module->module });
	}
	if (!any || has_said_why(profile))
		return;
	table_each(stack_row, stack, &profile->tables[TABLE_STACKS])
		options[stack->stack] =
			options[stack->parent]
				?: option_for(profile, profile_frame(profile, stack->frame));
	const char *option = NULL;
	int64_t time_ns = 0;
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		int64_t weight_ns =
			options[sample->stack] ? view_weight_ns(profile, sample, VIEW_ACTIVE) : 0;
		time_ns = sum_ns(time_ns, weight_ns);
		option = weight_ns && !same_string(option, "--api opencl") ? options[sample->stack]
									   : option;
	}
	if (active_share(sheet, time_ns) < LEAST_SHARE)
		return;
	sheet_begin_part(sheet, NULL);
	text_printf(sheet_add(sheet, (struct evidence){ 0 }),
		    "%.0f %% of the active time is in %s, whose kernels `psamp run %s` records.\n",
		    active_share(sheet, time_ns),
		    same_string(option, "--gpu on") ? "ROCm" : "OpenCL", option);
}

// Between runs, or where rocprof ran one kernel at a time to read its counters.
static bool has_foreign_gaps(const struct profile *profile)
{
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS])
		if (same_string(row->code, "rocprof-separate-runs") ||
		    same_string(row->code, "times-do-not-overlap"))
			return true;
	return profile->tables[TABLE_GPU_COUNTERS].len;
}

void tell_gpu(struct sheet *sheet)
{
	if (!sheet->profile->tables[TABLE_GPU_KERNELS].len &&
	    !sheet->profile->tables[TABLE_GPU_COPIES].len) {
		tell_unrecorded(sheet);
		return;
	}
	scoped(gpu_uses_fini) struct gpu_uses uses;
	gpu_uses_find(&uses, sheet->profile);
	struct gpu_use *busiest = uses.at;
	vec_each(use, &uses)
		busiest = use->busy_ns > busiest->busy_ns ? use : busiest;
	if (!uses.len || has_foreign_gaps(sheet->profile))
		return;
	sheet_begin_part(sheet, NULL);
	tell_limit(sheet, busiest, uses.span_ns);
	tell_copies_and_waits(sheet);
	tell_launches(sheet);
	tell_idleness(sheet, busiest);
}
