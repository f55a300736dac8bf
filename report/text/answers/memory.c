// The peak of resident memory, and what was running as it grew.
#include "report/analysis/labels.h"
#include "report/analysis/stretches.h"
#include "report/text/answers/sheet.h"

// Less is what any program may need to start.
#define NOTABLE_GROWTH_BYTES ((int64_t)(64 * MIB))
#define NOTABLE_PEAK_BYTES ((int64_t)(1024 * MIB))
enum {
	MAX_SPOTS = 3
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

static void tell_growers(struct sheet *sheet, const struct process_row *process, struct usage whole)
{
	const struct profile *profile = sheet->profile;
	scoped(stretches_fini) struct stretches growing = { 0 };
	struct usage usage = { 0 };
	table_scan_each(counter_row, counter, &profile->tables[TABLE_COUNTERS]) {
		if (process_of_reading(profile, counter) != process)
			continue;
		int64_t since_ns = usage.last_ns, growth = add_reading(&usage, counter);
		if (growth && counter->time_ns > since_ns)
			stretches_add(&growing, since_ns, counter->time_ns,
				      (double)growth / (double)(counter->time_ns - since_ns));
	}
	stretches_finish(&growing);
	scoped(spots_fini) struct spots spots = { .ownership = &sheet->ownership };
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES])
		if (sample->state == STATE_RUNNING &&
		    profile_thread(profile, sample->thread)->process == process->process)
			spots_add(&spots, sample->stack, sample->thread,
				  stretches_overlap(&growing, sample));
	spots_finish(&spots);
	for (size_t i = 0; i < MIN(spots.all.len, MAX_SPOTS) &&
			   percent_of(spots.all.at[i].time_ns, spots.total_ns) >= 10;
	     i++) {
		struct text *out = sheet_add(
			sheet,
			(struct evidence){ "flamegraph", VIEW_CPU, process->process,
					   .frame = spots.all.at[i].frame,
					   .start_ns = whole.first_ns, .end_ns = whole.peak_ns });
		text_printf(out, "  %3.0f %%  of the growth came while it ran ",
			    percent_of(spots.all.at[i].time_ns, spots.total_ns));
		write_spot(out, profile, &spots.all.at[i], 0);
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
		 usage.peak_ns == usage.last_ns && growth ? ", and was still growing\n" : "\n");
	sheet_begin_part(sheet, "");
	if (growth >= NOTABLE_GROWTH_BYTES)
		tell_growers(sheet, largest, usage);
}
