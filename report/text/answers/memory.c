// The peak of resident memory, and what was running as it grew.
#include <inttypes.h>

#include "report/analysis/labels.h"
#include "report/analysis/stretches.h"
#include "report/text/answers/sheet.h"
#include "report/text/frame_text.h"

// Less is what any program may need to start.
#define NOTABLE_GROWTH_BYTES ((int64_t)(64 * MIB))
#define NOTABLE_PEAK_BYTES ((int64_t)(1024 * MIB))
enum {
	MAX_SPOTS = 3,
	FEWEST_FAULT_SAMPLES = 8,
	MAX_FAULTS_KEPT = 65536,
	// A line's pages are temporary if the memory falls again after one in this many faults.
	UNDONE_SHARE = 4,
	// The kernel's count lags, so a fall must be of one part in this many of the growth.
	FALL_SHARE = 200,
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

struct fault {
	int64_t rss_bytes, stack;
};

// By line: how many of its faults there were, and after how many the memory was lower again.
struct fates {
	struct spots finder;
	struct map faults, undone;
};

static void fates_fini(struct fates *fates)
{
	spots_fini(&fates->finder);
	map_fini(&fates->faults);
	map_fini(&fates->undone);
}

static uint64_t count_in(struct map *counts, struct fates *fates, int64_t stack, uint64_t more)
{
	const struct frame_row *frame = spot_of(&fates->finder, stack).frame;
	uint64_t key = frame ? frame_line_key(frame) : 0, count = map_get(counts, key, 0) + more;
	if (more)
		map_put(counts, key, 0, count);
	return count;
}

static void find_fates(struct fates *fates, const struct sheet *sheet,
		       const struct process_row *process, struct usage whole)
{
	*fates = (struct fates){ .finder.ownership = &sheet->ownership };
	scoped_vec VEC(struct fault) standing = { 0 };
	int64_t fall_bytes = (whole.peak_bytes - whole.first_bytes) / FALL_SHARE;
	table_scan_each(sample_row, sample, &sheet->profile->tables[TABLE_SAMPLES]) {
		if (sample->rss_bytes <= 0 || sample->time_ns > whole.peak_ns ||
		    profile_thread(sheet->profile, sample->thread)->process != process->process)
			continue;
		while (standing.len &&
		       vec_last(&standing).rss_bytes - fall_bytes > sample->rss_bytes)
			count_in(&fates->undone, fates, standing.at[--standing.len].stack, 1);
		standing.len %= MAX_FAULTS_KEPT;
		vec_push(&standing, { sample->rss_bytes, sample->stack });
		count_in(&fates->faults, fates, sample->stack, 1);
	}
}

static bool is_temporary(struct fates *fates, int64_t stack)
{
	return count_in(&fates->undone, fates, stack, 0) * UNDONE_SHARE >
	       count_in(&fates->faults, fates, stack, 0);
}

// What ran as it grew, less imports, in bytes.
struct growers {
	struct spots running, faulting,
		keeping; // the last are those faulting that are not temporary
	int64_t fault_samples, kept_samples, imports_bytes;
};

static void growers_fini(struct growers *growers)
{
	spots_fini(&growers->running);
	spots_fini(&growers->faulting);
	spots_fini(&growers->keeping);
}

static void find_growers(struct growers *growers, const struct sheet *sheet,
			 const struct process_row *process, struct usage whole)
{
	const struct profile *profile = sheet->profile;
	scoped(fates_fini) struct fates fates;
	find_fates(&fates, sheet, process, whole);
	scoped(stretches_fini) struct stretches growing = { 0 };
	find_growth(&growing, profile, process);
	*growers = (struct growers){ .running.ownership = &sheet->ownership,
				     .faulting.ownership = &sheet->ownership,
				     .keeping.ownership = &sheet->ownership };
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
		if (is_temporary(&fates, sample->stack))
			continue;
		spots_add(&growers->keeping, sample->stack, sample->thread, bytes);
		growers->kept_samples = sum_ns(growers->kept_samples, sample->count);
	}
}

// Code that runs between two readings may have had no part in the growth. A page fault is how a
// page comes to be resident, so where enough of them were seen, they say more.
static void tell_growers(struct sheet *sheet, struct growers *growers,
			 const struct process_row *process, struct usage whole)
{
	bool by_faults = growers->fault_samples >= FEWEST_FAULT_SAMPLES;
	bool are_kept = growers->kept_samples >= FEWEST_FAULT_SAMPLES / 2;
	struct spots *spots = !by_faults ? &growers->running
			      : are_kept ? &growers->keeping
					 : &growers->faulting;
	spots_finish(spots);
	for (size_t i = 0; i < MIN(spots->all.len, MAX_SPOTS) &&
			   percent_of(spots->all.at[i].time_ns, spots->total_ns) >= 10;
	     i++) {
		const struct spot *spot = &spots->all.at[i];
		struct text *out = sheet_add(
			sheet, (struct evidence){ "flamegraph", VIEW_CPU, process->process,
						  .frame = spot->frame, .start_ns = whole.first_ns,
						  .end_ns = whole.peak_ns });
		text_printf(out, "  %3.0f %%  of the %s ",
			    percent_of(spot->time_ns, spots->total_ns),
			    !by_faults ? "growth came while it ran"
			    : are_kept ? "new memory was first used in"
				       : "new memory, much of it freed again, was first used in");
		write_spot(out, sheet->profile, spot, 0);
		text_char(out, '\n');
	}
}

static int64_t growth_of(struct usage usage)
{
	return usage.peak_bytes - usage.first_bytes;
}

// Those of the same program that were there at its peak, as the workers of a pool are.
struct peers {
	int64_t count, growth_bytes;
	const struct process_row *foremost; // the one that grew most
};

static struct peers find_peers(const struct profile *profile, const struct usage *usages,
			       const struct process_row *largest)
{
	struct peers peers = { .foremost = largest };
	int64_t peak_ns = usages[largest->process].peak_ns;
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES]) {
		struct usage usage = usages[process->process];
		if (process->name != largest->name || process->host != largest->host ||
		    usage.first_ns > peak_ns || usage.last_ns < peak_ns - SECOND ||
		    growth_of(usage) < MAX(growth_of(usages[largest->process]) / 4, 1))
			continue;
		peers.count++;
		peers.growth_bytes = sum_ns(peers.growth_bytes, growth_of(usage));
		if (growth_of(usage) > 2 * growth_of(usages[peers.foremost->process]))
			peers.foremost = process;
	}
	return peers;
}

static void tell_usage(struct sheet *sheet, const struct peers *peers, struct usage usage)
{
	sheet_begin_part(sheet, NULL);
	struct text *out =
		sheet_add(sheet, (struct evidence){ "timeline", VIEW_ACTIVE,
						    .process = peers->foremost->process });
	text_add(out, "Memory: ");
	write_process_title(out, sheet->profile, peers->foremost);
	text_add(out, " went from ");
	write_bytes(out, usage.first_bytes);
	text_add(out, " to a peak of ");
	write_bytes(out, usage.peak_bytes);
	text_add(out, ", at ");
	text_duration(out, usage.peak_ns);
	text_add(out, usage.peak_ns == usage.last_ns && growth_of(usage)
			      ? ", and grew until the end"
			      : "");
	if (peers->count > 1) {
		text_printf(out, ";\n  %" PRId64 " such processes grew by ", peers->count);
		write_bytes(out, peers->growth_bytes);
		text_add(out, " together");
	}
	text_char(out, '\n');
}

void tell_memory(struct sheet *sheet)
{
	const struct profile *profile = sheet->profile;
	scoped_free struct usage *usages =
		must_calloc(profile->tables[TABLE_PROCESSES].len + 1, sizeof(*usages));
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS])
		usages[thread->process].is_selected |= sheet->is_selected[thread->thread];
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
	if (!largest)
		return;
	struct peers peers = find_peers(profile, usages, largest);
	struct usage usage = usages[peers.foremost->process];
	if (peers.growth_bytes < NOTABLE_GROWTH_BYTES && usage.peak_bytes < NOTABLE_PEAK_BYTES)
		return;
	scoped(growers_fini) struct growers growers;
	find_growers(&growers, sheet, peers.foremost, usage);
	double by_imports = percent_of(growers.imports_bytes, growth_of(usage)) / 100;
	bool has_grown = (double)peers.growth_bytes * (1 - by_imports) >= NOTABLE_GROWTH_BYTES;
	if (!has_grown && usage.peak_bytes < NOTABLE_PEAK_BYTES)
		return;
	tell_usage(sheet, &peers, usage);
	sheet_begin_part(sheet, "");
	if (has_grown)
		tell_growers(sheet, &growers, peers.foremost, usage);
}
