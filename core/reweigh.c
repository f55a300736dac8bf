#include "core/reweigh.h"

// The kernel splits user from system time by its own ticks, so a short run says too little.
#define MIN_CPU_NS (200 * MILLISECOND)
#define MIN_EXCESS_SHARE 0.05

struct split {
	double in_calls_ns, total_ns;
	double excess_ns;
};

static bool is_reweighed(const struct sample_row *sample)
{
	return sample->thread && sample->state == STATE_RUNNING && sample->unwind != UNWIND_NONE;
}

// The stack of whoever called the library that made the call, or in a static program the stack
// itself.
static int64_t stack_of_caller(const struct profile *profile, int64_t stack)
{
	int64_t caller = stack;
	while (caller &&
	       profile_leaf(profile, caller)->module == profile_leaf(profile, stack)->module)
		caller = profile_stack(profile, caller)->parent;
	return caller ?: stack;
}

static void move_excess(struct profile *profile, const struct split *splits)
{
	struct frame_row marker = { .kind = FRAME_MARKER,
				    .function = "[just before a system call]",
				    .line = UNKNOWN,
				    .address = UNKNOWN };
	int64_t frame = profile_add(profile, TABLE_FRAMES, &marker);
	scoped(map_fini) struct map marked = { 0 };
	struct table *samples = &profile->tables[TABLE_SAMPLES], moved;
	table_init(&moved, samples->schema);
	table_scan_each(sample_row, sample, samples) {
		struct sample_row kept = *sample, excess = *sample;
		const struct split *split = &splits[sample->thread - 1];
		if (is_reweighed(sample) && sample->syscall && sample->cpu_ns > 0 &&
		    split->excess_ns > 0) {
			int64_t caller = stack_of_caller(profile, sample->stack);
			if (!map_get(&marked, (uint64_t)caller, 0))
				map_put(&marked, (uint64_t)caller, 0,
					(uint64_t)profile_add(
						profile, TABLE_STACKS,
						&(struct stack_row){ .parent = caller,
								     .frame = frame }));
			excess.stack = (int64_t)map_get(&marked, (uint64_t)caller, 0);
			excess.cpu_ns = (int64_t)MIN((double)sample->cpu_ns * split->excess_ns /
							     split->in_calls_ns,
						     1e18);
			excess.duration_ns = excess.count = 0;
			excess.syscall = NULL;
			kept.cpu_ns -= excess.cpu_ns;
			table_append(&moved, &excess);
		}
		table_append(&moved, &kept);
	}
	table_replace(samples, &moved);
}

void profile_correct_skid(struct profile *profile)
{
	scoped_free struct split *splits =
		must_calloc(profile->tables[TABLE_THREADS].len, sizeof(*splits));
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		if (!is_reweighed(sample))
			continue;
		struct split *split = &splits[sample->thread - 1];
		split->total_ns += (double)sample->cpu_ns;
		split->in_calls_ns += sample->syscall ? (double)sample->cpu_ns : 0;
	}
	int64_t corrected = 0;
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS]) {
		struct split *split = &splits[thread->thread - 1];
		double excess_ns = split->in_calls_ns - (double)thread->system_ns;
		if (thread->system_ns < 0 || split->total_ns < MIN_CPU_NS ||
		    excess_ns < split->total_ns * MIN_EXCESS_SHARE)
			continue;
		split->excess_ns = excess_ns;
		corrected++;
	}
	if (!corrected)
		return;
	move_excess(profile, splits);
	profile_diagnose(
		profile, "skid-corrected", corrected,
		"stops favoured system calls; the CPU time beyond the kernel's system total is shown as [just before a system call]");
}
