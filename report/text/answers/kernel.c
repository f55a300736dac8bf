// What the kernel was doing in the system time, and for which line.
#include "report/text/answers/sheet.h"
#include "report/text/frame_text.h"

// Of the budget, in percent. With less, the budget has said enough.
#define NOTABLE_KERNEL_SHARE 15.0
// Faults that would each have to take longer than this do not explain the kernel's time.
#define LONG_FAULT_NS (MILLISECOND / 10)
enum {
	MAX_REASONS = 4
};

struct reason {
	int64_t time_ns;
	const char *name;
	struct spots callers;
	const struct frame_row *hottest; // of the kernel's functions
	int64_t hottest_ns;
};

struct reasons {
	VEC(struct reason) all;
	struct map numbers, functions;
	struct strings names;
	bool has_frames;
};

// By the way in: a system call's handler is such as __x64_sys_munmap.
static const char *reason_of(const struct profile *profile, int64_t stack)
{
	const char *outermost = NULL, *reason = NULL;
	for (; stack && profile_leaf(profile, stack)->kind == FRAME_KERNEL;
	     stack = profile_stack(profile, stack)->parent) {
		outermost = frame_name(profile_leaf(profile, stack));
		if (starts_with(outermost, "__x64_sys_"))
			reason = outermost + strlen("__x64_sys_");
		else if (ends_with(outermost, "exc_page_fault") ||
			 same_string(outermost, "page_fault"))
			reason = "page faults";
	}
	if (reason || !outermost)
		return reason;
	return starts_with(outermost, "entry_SYSCALL") ? "entering and leaving system calls"
						       : "interrupts and other work";
}

static void add_sample(struct reasons *reasons, struct sheet *sheet,
		       const struct sample_row *sample)
{
	int64_t cpu_ns = view_weight_ns(sheet->profile, sample, VIEW_CPU);
	const char *by_frames = cpu_ns ? reason_of(sheet->profile, sample->stack) : NULL;
	const char *name =
		strings_intern(&reasons->names, by_frames
							?: sample->fault > 0 ? "page faults"
									     : sample->syscall);
	if (!cpu_ns || !name)
		return;
	bool added;
	size_t number = map_number(&reasons->numbers, (uintptr_t)name, 0, &added);
	if (added)
		vec_push(&reasons->all, { .name = name, .callers.ownership = &sheet->ownership });
	struct reason *reason = vec_item(&reasons->all, number - 1);
	reason->time_ns = sum_ns(reason->time_ns, cpu_ns);
	spots_add(&reason->callers, sample->stack, sample->thread, cpu_ns);
	if (!by_frames)
		return;
	reasons->has_frames = true;
	const struct frame_row *leaf = profile_leaf(sheet->profile, sample->stack);
	int64_t leaf_ns = sum_ns(
		(int64_t)map_get(&reasons->functions, number, (uintptr_t)leaf->function), cpu_ns);
	map_put(&reasons->functions, number, (uintptr_t)leaf->function, (uint64_t)leaf_ns);
	reason->hottest = leaf_ns > reason->hottest_ns ? leaf : reason->hottest;
	reason->hottest_ns = MAX(reason->hottest_ns, leaf_ns);
}

static int compare_reasons(const void *a, const void *b)
{
	return COMPARE(((const struct reason *)b)->time_ns, ((const struct reason *)a)->time_ns);
}

static void tell_reason(struct sheet *sheet, struct reason *reason, double share)
{
	const struct spot *caller = spots_finish(&reason->callers);
	struct text *out =
		sheet_add(sheet, (struct evidence){ "flamegraph", VIEW_CPU,
						    .frame = caller ? caller->frame : NULL });
	text_printf(out, "  %3.0f %%  ", share);
	text_printable_cut(out, reason->name, 40);
	if (caller) {
		text_add(out, ", from ");
		write_spot(out, sheet->profile, &(struct spot){ .frame = caller->frame }, 0);
	}
	if (reason->hottest) {
		text_add(out, "; most in ");
		frame_add_name(out, reason->hottest, 40);
	}
	text_char(out, '\n');
}

static bool was_refused(const struct profile *profile)
{
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS])
		if (same_string(row->code, "no-kernel-frames"))
			return true;
	return false;
}

void tell_kernel(struct sheet *sheet)
{
	struct reasons reasons = { 0 };
	table_scan_each(sample_row, sample, &sheet->profile->tables[TABLE_SAMPLES])
		add_sample(&reasons, sheet, sample);
	vec_sort(&reasons.all, compare_reasons);
	int64_t kernel_ns = sheet->budget.costs_ns[COST_KERNEL], told_ns = 0;
	bool is_notable = percent_of(kernel_ns, sheet->budget.total_ns) >= NOTABLE_KERNEL_SHARE;
	// A stop that meets a call which then waits for the disk arrives too late to count.
	bool is_skewed = !reasons.has_frames && sheet->budget.costs_ns[COST_DISK] >= kernel_ns / 2;
	bool may_be_faults = sheet->budget.minor_faults >= kernel_ns / LONG_FAULT_NS;
	sheet_begin_part(sheet, "In the kernel (share of the CPU time)");
	vec_each(reason, &reasons.all)
		told_ns = sum_ns(told_ns, reason->time_ns);
	// Stops favour the kernel, so they only divide the time that it has counted.
	double scale = reasons.has_frames ? 1 : MIN(percent_of(kernel_ns, told_ns) / 100, 1);
	vec_each(reason, &reasons.all) {
		double share = scale * percent_of(reason->time_ns, sheet->budget.cpu_ns);
		if ((is_notable || reasons.has_frames) && !is_skewed &&
		    reason - reasons.all.at < MAX_REASONS && share >= LEAST_SHARE)
			tell_reason(sheet, reason, share);
		spots_fini(&reason->callers);
	}
	if (is_notable && !reasons.has_frames && (is_skewed || told_ns < kernel_ns / 2)) {
		sheet_begin_part(sheet, NULL);
		text_printf(
			sheet_add(sheet, (struct evidence){ 0 }), "%s.%s\n",
			is_skewed
				? "Much of the kernel's time is probably in the calls that wait for the disk"
			: may_be_faults
				? "Most of the kernel's time is outside system calls, probably in page faults"
				: "The samples do not show what most of the kernel's time was for",
			was_refused(sheet->profile) ? "" : " --kernel shows it.");
	}
	vec_fini(&reasons.all);
	map_fini(&reasons.numbers);
	map_fini(&reasons.functions);
	strings_fini(&reasons.names);
}
