#include "report/analysis/gpu_use.h"

struct work {
	int64_t gpu, start_ns, end_ns, thread;
	int64_t submit_ns;
	bool is_kernel;
};

struct works {
	struct work *at;
	size_t len, cap;
};

static int compare_works(const void *first, const void *second)
{
	const struct work *a = first, *b = second;
	return COMPARE(a->gpu, b->gpu) ?: COMPARE(a->start_ns, b->start_ns);
}

static void add_work(struct works *works, struct span span, struct work work)
{
	if (work.start_ns < 0 || work.end_ns <= work.start_ns)
		return;
	work.start_ns = MAX(work.start_ns, span.start_ns);
	work.end_ns = MIN(work.end_ns, span.end_ns);
	if (work.gpu && work.end_ns > work.start_ns)
		vec_push(works, work);
}

static bool has_stall(const struct profile *profile)
{
	table_each(finding_row, finding, &profile->tables[TABLE_FINDINGS])
		if (same_string(finding->kind, "gpu-stall"))
			return true;
	return false;
}

// --delay and --duration leave out samples and work alike, and only the samples show that.
static int64_t recorded_ns(const struct profile *profile, const struct gpu_uses *uses)
{
	struct span whole = profile_span(profile), span = { INT64_MAX, 0 };
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		if (sample->duration_ns <= 1)
			continue;
		span.start_ns = MIN(span.start_ns, sample->time_ns);
		span.end_ns = MAX(span.end_ns, time_after(sample->time_ns, sample->duration_ns));
	}
	span = span.end_ns ? span : whole;
	vec_each(use, uses)
		span = (struct span){ MIN(span.start_ns, use->first_ns),
				      MAX(span.end_ns, use->last_ns) };
	return MIN(span.end_ns, whole.end_ns) - MAX(span.start_ns, whole.start_ns);
}

// A kernel that never finished keeps its GPU busy if it was seen stuck. Else it may never have run.
static void list_work(struct works *works, const struct profile *profile)
{
	struct span span = profile_span(profile);
	bool is_stalled = has_stall(profile);
	table_scan_each(gpu_kernel_row, kernel, &profile->tables[TABLE_GPU_KERNELS]) {
		struct work work = { kernel->gpu,    kernel->start_ns,	kernel->end_ns,
				     kernel->thread, kernel->submit_ns, true };
		if (is_stalled && same_string(kernel->status, "unfinished") && kernel->process) {
			work.start_ns = kernel->submit_ns;
			work.end_ns = profile_process(profile, kernel->process)->end_ns;
		}
		add_work(works, span, work);
	}
	table_scan_each(gpu_copy_row, copy, &profile->tables[TABLE_GPU_COPIES])
		add_work(works, span,
			 (struct work){ copy->destination_gpu ?: copy->source_gpu, copy->start_ns,
					copy->end_ns, copy->thread, copy->submit_ns, false });
	vec_sort(works, compare_works);
}

// Returns the time that is new.
static int64_t extend(int64_t *until_ns, const struct work *work)
{
	int64_t start_ns = MAX(work->start_ns, *until_ns);
	*until_ns = MAX(work->end_ns, *until_ns);
	return *until_ns - start_ns;
}

void gpu_uses_find(struct gpu_uses *uses, const struct profile *profile)
{
	scoped_vec struct works works = { 0 };
	list_work(&works, profile);
	*uses = (struct gpu_uses){ 0 };
	for (size_t next = 0; next < works.len;) {
		const struct work *first = &works.at[next];
		struct gpu_use use = { first->gpu, .first_ns = first->start_ns,
				       .last_ns = first->start_ns };
		for (int64_t kernels_until_ns = 0;
		     next < works.len && works.at[next].gpu == use.gpu; next++) {
			const struct work *work = &works.at[next];
			if (work->start_ns > use.last_ns)
				vec_push(&use.gaps, { work->thread, use.last_ns, work->start_ns,
						      work->submit_ns });
			use.busy_ns += extend(&use.last_ns, work);
			use.kernel_ns += work->is_kernel ? extend(&kernels_until_ns, work) : 0;
		}
		vec_push(uses, use);
	}
	uses->span_ns = uses->len ? recorded_ns(profile, uses) : 0;
}

void gpu_uses_fini(struct gpu_uses *uses)
{
	vec_each(use, uses)
		vec_fini(&use->gaps);
	vec_fini(uses);
}

// hipFree waits for the whole device, and a copy that is not asynchronous for its stream.
bool range_awaits_gpu(const struct range_row *range)
{
	const char *name = range->name ?: "";
	if (same_string(range->domain, "hsa"))
		return starts_with(name, "hsa_signal_wait");
	if (same_string(range->domain, "hip"))
		return ends_with(name, "Synchronize") || same_string(name, "hipFree") ||
		       (starts_with(name, "hipMemcpy") && !ends_with(name, "Async"));
	return same_string(range->domain, "opencl") &&
	       (same_string(name, "clFinish") || same_string(name, "clWaitForEvents") ||
		strstr(range->arguments ?: "", "blocking=1"));
}
