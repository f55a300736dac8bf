#include "report/analysis/function_index.h"
#include "report/analysis/gpu_counters.h"
#include "report/formats/html/data.h"
#include "report/formats/json.h"

enum {
	MAX_PAGE_COUNTERS = 20000, // those of the longest kernels
	MAX_PAGE_NAME = 300,
};

static void write_name(struct text *out, const char *key, const char *name)
{
	scoped_text printable = { 0 };
	text_printable_cut(&printable, name && *name ? name : "[unnamed]", MAX_PAGE_NAME);
	json_string(out, key, printable.at);
}

static void write_kernel(struct text *out, const struct counted_kernel *kernel, const char *label)
{
	json_open(out, NULL, '{');
	write_name(out, "label", label);
	json_integer(out, "time", kernel->total_ns);
	json_open(out, "counters", '[');
	vec_each(total, &kernel->counters) {
		json_open(out, NULL, '[');
		write_name(out, NULL, total->counter);
		json_integer(out, NULL, total->launches);
		json_real(out, NULL, total->mean);
		json_real(out, NULL, total->least);
		json_real(out, NULL, total->most);
		json_close(out, ']');
	}
	json_close(out, ']');
	json_close(out, '}');
}

void write_counter_data(struct text *out, const struct profile *profile)
{
	scoped(counted_kernels_fini) struct counted_kernels counted;
	counted_kernels_init(&counted, profile);
	scoped(function_index_fini) struct function_index functions = { 0 };
	if (counted.all.len)
		function_index_init(&functions, profile);
	size_t written = 0, left_out = 0;
	json_open(out, "countedKernels", '[');
	vec_each(kernel, &counted.all) {
		bool fits = written + kernel->counters.len <= MAX_PAGE_COUNTERS;
		*(fits ? &written : &left_out) += kernel->counters.len;
		if (fits)
			write_kernel(out, kernel,
				     function_index_kernel_label(&functions, kernel->kernel));
	}
	json_close(out, ']');
	json_integer(out, "countersLeftOut", (int64_t)left_out);
}
