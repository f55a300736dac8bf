#include "core/reweigh.h"

// The kernel splits user from system time by its own ticks, so a short run says too little.
#define MIN_CPU_NS (200 * MILLISECOND)
#define MIN_EXCESS_SHARE 0.05

struct split {
	double in_calls_ns, elsewhere_ns;
	double excess_ns;
};

static bool is_reweighed(const struct sample_row *sample)
{
	return sample->thread && sample->state == STATE_RUNNING && sample->unwind != UNWIND_NONE;
}

static bool reweigh(void *row, void *context)
{
	struct sample_row *sample = row;
	if (!is_reweighed(sample))
		return true;
	const struct split *split = (const struct split *)context + sample->thread - 1;
	if (split->excess_ns > 0) {
		double change = sample->syscall ? -split->excess_ns / split->in_calls_ns
						: split->excess_ns / split->elsewhere_ns;
		sample->cpu_ns = (int64_t)MIN((double)sample->cpu_ns * (1 + change), 1e18);
	}
	return true;
}

void profile_correct_skid(struct profile *profile)
{
	scoped_free struct split *splits =
		must_calloc(profile->tables[TABLE_THREADS].len, sizeof(*splits));
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		if (!is_reweighed(sample))
			continue;
		struct split *split = &splits[sample->thread - 1];
		*(sample->syscall ? &split->in_calls_ns : &split->elsewhere_ns) +=
			(double)sample->cpu_ns;
	}
	int64_t corrected = 0;
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS]) {
		struct split *split = &splits[thread->thread - 1];
		double total_ns = split->in_calls_ns + split->elsewhere_ns;
		double excess_ns = split->in_calls_ns - (double)thread->system_ns;
		if (thread->system_ns < 0 || total_ns < MIN_CPU_NS || split->elsewhere_ns <= 0 ||
		    excess_ns < total_ns * MIN_EXCESS_SHARE)
			continue;
		split->excess_ns = excess_ns;
		corrected++;
	}
	if (!corrected)
		return;
	table_rewrite(&profile->tables[TABLE_SAMPLES], reweigh, splits);
	profile_diagnose(
		profile, "skid-corrected", corrected,
		"stops favoured system calls; CPU time was corrected to the kernel's user and system totals, wall time was not");
}
