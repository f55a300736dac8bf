// The peak of resident memory, and what was running as it grew.
#include "report/analysis/labels.h"
#include "report/analysis/stretches.h"
#include "report/text/answers/sheet.h"

// Less is what any program may need to start.
#define NOTABLE_GROWTH_BYTES ((int64_t)(64 * MIB))
#define NOTABLE_PEAK_BYTES ((int64_t)(1024 * MIB))
enum {
	MAX_SPOTS = 3,
	FEWEST_FAULT_SAMPLES = 8,
};

struct usage {
	bool is_read, is_selected;
	int64_t first_bytes, peak_bytes;
	int64_t first_ns, peak_ns, last_ns;
};

static const struct process_row *process_of_reading(const struct profile *profile,
						    const struct counter_row *counter)
{
	return same_string(counter->name, "rss") && counter->value >= 0 && counter->time_ns >= 0
		       ? counter_process(profile, counter)
		       : NULL;
}

// Returns by how much that is a new peak.
static int64_t add_reading(struct usage *usage, const struct counter_row *counter)
{
	if (!usage->is_read)
		*usage = (struct usage){
			true,		usage->is_selected, counter->value,
			counter->value, counter->time_ns,   .peak_ns = counter->time_ns
		};
	int64_t growth = MAX(counter->value - usage->peak_bytes, 0);
	usage->peak_bytes += growth;
	usage->peak_ns = growth ? counter->time_ns : usage->peak_ns;
	usage->last_ns = counter->time_ns;
	return growth;
}

static void find_growth(struct stretches *growing, const struct profile *profile,
			const struct process_row *process)
{
	struct usage usage = { 0 };
	table_scan_each(counter_row, counter, &profile->tables[TABLE_COUNTERS]) {
		if (process_of_reading(profile, counter) != process)
			continue;
		int64_t since_ns = usage.last_ns, growth = add_reading(&usage, counter);
		if (growth && counter->time_ns > since_ns)
			stretches_add(growing, since_ns, counter->time_ns,
				      (double)growth / (double)(counter->time_ns - since_ns));
	}
	stretches_finish(growing);
}

// What ran as it grew, less imports, in bytes.
struct growers {
	struct spots running, faulting;
	int64_t fault_samples, imports_bytes;
};

static void growers_fini(struct growers *growers)
{
	spots_fini(&growers->running);
	spots_fini(&growers->faulting);
}

static void find_growers(struct growers *growers, const struct sheet *sheet,
			 const struct process_row *process)
{
	const struct profile *profile = sheet->profile;
	scoped(stretches_fini) struct stretches growing = { 0 };
	find_growth(&growing, profile, process);
	*growers = (struct growers){ .running.ownership = &sheet->ownership,
				     .faulting.ownership = &sheet->ownership };
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		if (sample->state != STATE_RUNNING ||
		    profile_thread(profile, sample->thread)->process != process->process)
			continue;
		int64_t bytes = stretches_overlap(&growing, sample);
		if (sheet->ownership.stacks[sample->stack].import) {
			growers->imports_bytes = sum_ns(growers->imports_bytes, bytes);
			continue;
		}
		spots_add(&growers->running, sample->stack, sample->thread, bytes);
		if (sample->fault <= 0 || !bytes)
			continue;
		spots_add(&growers->faulting, sample->stack, sample->thread, bytes);
		growers->fault_samples = sum_ns(growers->fault_samples, sample->count);
	}
}

// Code that runs between two readings may have had no part in the growth. A page fault is how a
// page comes to be resident, so where enough of them were seen, they say more.
static void tell_growers(struct sheet *sheet, struct growers *growers,
			 const struct process_row *process, struct usage whole)
{
	bool by_faults = growers->fault_samples >= FEWEST_FAULT_SAMPLES;
	struct spots *spots = by_faults ? &growers->faulting : &growers->running;
	spots_finish(spots);
	for (size_t i = 0; i < MIN(spots->all.len, MAX_SPOTS) &&
			   percent_of(spots->all.at[i].time_ns, spots->total_ns) >= 10;
	     i++) {
		const struct spot *spot = &spots->all.at[i];
		struct text *out = sheet_add(
			sheet, (struct evidence){ "flamegraph", VIEW_CPU, process->process,
						  .frame = spot->frame, .start_ns = whole.first_ns,
						  .end_ns = whole.peak_ns });
		text_printf(
			out, "  %3.0f %%  of the %s ", percent_of(spot->time_ns, spots->total_ns),
			by_faults ? "new pages were first used in" : "growth came while it ran");
		write_spot(out, sheet->profile, spot, 0);
		text_char(out, '\n');
	}
}

void tell_memory(struct sheet *sheet)
{
	const struct profile *profile = sheet->profile;
	scoped_free struct usage *usages =
		must_calloc(profile->tables[TABLE_PROCESSES].len + 1, sizeof(*usages));
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES])
		usages[profile_thread(profile, sample->thread)->process].is_selected |=
			sample->duration_ns > 1;
	const struct process_row *largest = NULL;
	table_scan_each(counter_row, counter, &profile->tables[TABLE_COUNTERS]) {
		const struct process_row *process = process_of_reading(profile, counter);
		if (!process || !usages[process->process].is_selected)
			continue;
		add_reading(&usages[process->process], counter);
		largest = !largest || counter->value > usages[largest->process].peak_bytes
				  ? process
				  : largest;
	}
	struct usage usage = usages[largest ? largest->process : 0];
	int64_t growth = usage.peak_bytes - usage.first_bytes;
	if (!largest || (growth < NOTABLE_GROWTH_BYTES && usage.peak_bytes < NOTABLE_PEAK_BYTES))
		return;
	scoped(growers_fini) struct growers growers;
	find_growers(&growers, sheet, largest);
	bool has_grown = growth - growers.imports_bytes >= NOTABLE_GROWTH_BYTES;
	if (!has_grown && usage.peak_bytes < NOTABLE_PEAK_BYTES)
		return;
	sheet_begin_part(sheet, NULL);
	struct text *out = sheet_add(
		sheet, (struct evidence){ "timeline", VIEW_ACTIVE, .process = largest->process });
	text_add(out, "Memory: ");
	write_process_title(out, profile, largest);
	text_add(out, " went from ");
	write_bytes(out, usage.first_bytes);
	text_add(out, " to a peak of ");
	write_bytes(out, usage.peak_bytes);
	text_add(out, ", at ");
	text_duration(out, usage.peak_ns);
	text_add(out,
		 usage.peak_ns == usage.last_ns && growth ? ", and grew until the end\n" : "\n");
	sheet_begin_part(sheet, "");
	if (has_grown)
		tell_growers(sheet, &growers, largest, usage);
}
