#include "report/analysis/gpu.h"

#include <inttypes.h>
#include <math.h>

#include "report/analysis/function_index.h"
#include "report/analysis/gpu_counters.h"
#include "report/analysis/gpu_use.h"

static int compare_totals(const void *first, const void *second)
{
	const struct gpu_summary_row *a = first, *b = second;
	return a->total_ns != b->total_ns ? COMPARE(b->total_ns, a->total_ns)
					  : strcmp(a->kernel ?: "", b->kernel ?: "");
}

void profile_total_kernels(struct profile *profile)
{
	scoped_vec VEC(struct gpu_summary_row) totals = { 0 };
	scoped(map_fini) struct map numbers = { 0 };
	table_scan_each(gpu_kernel_row, kernel, &profile->tables[TABLE_GPU_KERNELS]) {
		bool added;
		size_t number = map_number(&numbers, (uintptr_t)kernel->kernel, 0, &added);
		if (added)
			vec_push(&totals, { .kernel = kernel->kernel,
					    .mean_ns = UNKNOWN,
					    .min_ns = UNKNOWN,
					    .max_ns = UNKNOWN });
		struct gpu_summary_row *total = vec_item(&totals, number - 1);
		int64_t span_ns = kernel_duration_ns(kernel);
		total->count++;
		if (kernel->end_ns < 0)
			continue;
		total->min_ns = total->finished++ ? MIN(total->min_ns, span_ns) : span_ns;
		total->max_ns = MAX(total->max_ns, span_ns);
		total->total_ns = sum_ns(total->total_ns, span_ns);
		total->mean_ns = total->total_ns / total->finished;
	}
	vec_sort(&totals, compare_totals);
	table_fini(&profile->tables[TABLE_GPU_SUMMARY]);
	vec_each(total, &totals)
		profile_add(profile, TABLE_GPU_SUMMARY, total);
}

void write_gpu_label(struct text *out, const struct profile *profile, const struct gpu_row *gpu)
{
	const struct host_row *host = gpu && profile->tables[TABLE_HOSTS].len > 1
					      ? profile_row(profile, TABLE_HOSTS, gpu->host)
					      : NULL;
	text_add(out, "GPU");
	if (gpu)
		text_printf(out, " %" PRId64, gpu->index >= 0 ? gpu->index : gpu->gpu - 1);
	text_add(out, host ? " of " : "");
	text_printable(out, host && host->name ? host->name : "");
}

static void write_busy_shares(struct text *out, const struct profile *profile, size_t limit)
{
	scoped(gpu_uses_fini) struct gpu_uses uses;
	gpu_uses_find(&uses, profile);
	for (size_t i = 0; i < MIN(uses.len, limit); i++) {
		if (!uses.at[i].kernel_ns)
			continue;
		text_add(out, "  ");
		write_gpu_label(out, profile, profile_row(profile, TABLE_GPUS, uses.at[i].gpu));
		text_add(out, " ran kernels for ");
		text_duration(out, uses.at[i].kernel_ns);
		text_printf(out, ", %.1f%% of the recording\n",
			    100.0 * (double)uses.at[i].kernel_ns / (double)MAX(uses.span_ns, 1));
	}
}

// Each one's mean, in lines under the kernel's name.
static void write_counters(struct text *out, const struct counted_kernel *kernel, size_t limit)
{
	enum {
		INDENT = 21,
		WIDTH = 100
	};
	size_t column = WIDTH;
	for (size_t i = 0; i < MIN(kernel->counters.len, limit + 1); i++) {
		const struct counter_total *total = &kernel->counters.at[i];
		scoped_text item = { 0 };
		if (i == limit) {
			text_printf(&item, "and %zu more in gpu_counters.csv",
				    kernel->counters.len - limit);
		} else {
			text_printable_cut(&item, total->counter ?: "[unnamed]", 48);
			text_printf(&item,
				    fabs(total->mean) >= 1000 && fabs(total->mean) < 1e15 ? " %.0f"
											  : " %.4g",
				    total->mean);
		}
		size_t length = utf8_length(item.at);
		bool fits = column + length + 3 <= WIDTH;
		text_printf(out, "%s%*s%s",
			    !i	   ? ""
			    : fits ? ","
				   : ",\n",
			    fits ? 1 : INDENT + 2, "", item.at);
		column = length + (fits ? column + 2 : INDENT + 2);
	}
	text_char(out, '\n');
}

void write_gpu_summary(struct text *out, const struct profile *profile, size_t limit)
{
	scoped(counted_kernels_fini) struct counted_kernels counted;
	counted_kernels_init(&counted, profile);
	if (!profile->tables[TABLE_GPU_KERNELS].len && !counted.all.len)
		return;
	scoped(function_index_fini) struct function_index functions;
	function_index_init(&functions, profile);
	text_printf(out, "\nGPU kernels (total time, launches%s)\n",
		    counted.all.len ? "; each counter's mean for a launch" : "");
	size_t shown = 0;
	table_each(gpu_summary_row, row, &profile->tables[TABLE_GPU_SUMMARY]) {
		// A kernel that never finished has no time, and may be the whole story.
		if (shown++ >= limit && (row->finished == row->count || shown > 100 * limit))
			continue;
		scoped_text time = { 0 };
		text_duration(&time, MAX(row->total_ns, 0));
		text_printf(out, "  %9s %8" PRId64 "  ", time.at, row->count);
		text_printable_cut(out, function_index_kernel_label(&functions, row->kernel), 76);
		if (row->finished >= 0 && row->finished < row->count)
			text_printf(out, " (%" PRId64 " not seen to finish)",
				    row->count - row->finished);
		text_char(out, '\n');
		const struct counted_kernel *kernel = counted_kernel_named(&counted, row->kernel);
		if (kernel)
			write_counters(out, kernel, 2 * limit);
	}
	vec_each(kernel, &counted.all) {
		if (kernel->total_ns != UNKNOWN || shown++ >= limit)
			continue;
		text_printf(out, "  %9s %8" PRId64 "  ", "not timed", kernel->launches);
		text_printable_cut(out, function_index_kernel_label(&functions, kernel->kernel),
				   76);
		text_char(out, '\n');
		write_counters(out, kernel, 2 * limit);
	}
	write_busy_shares(out, profile, 16);
}
