// One sentence on where the time went, and the budget behind it.
#include <inttypes.h>

#include "report/text/answers/sheet.h"

// In percent. A second cost is in the sentence from the first on. A main thread that waits for
// others for more than the second is the story, whatever those add up to.
#define NOTABLE_SHARE 25.0
#define MAIN_WAIT_SHARE 40.0
#define SPINNING_SHARE 10.0
// Faults that would each have to take longer than this are not what a disk was waited for.
#define SLOW_FAULT_NS (100 * MILLISECOND)

static const struct {
	const char *name, *phrase;
} words[COST_COUNT] = {
	[COST_USER] = { "user", "computing" },
	[COST_KERNEL] = { "kernel", "the kernel" },
	[COST_RUNQUEUE] = { "waiting for a CPU", "waiting for a CPU" },
	[COST_LOCKS] = { "locks", "waiting for locks" },
	[COST_DISK] = { "disk", "waiting for the disk" },
	[COST_NETWORK] = { "network or sockets", "waiting for the network or a local socket" },
	[COST_CHILDREN] = { "children", "waiting for child processes" },
	[COST_THREADS] = { "other threads", "waiting for other threads" },
	[COST_PIPES] = { "pipes", "waiting on pipes" },
	[COST_POLL] = { "polls", "waiting in poll" },
	[COST_GPU] = { "GPU", "waiting for the GPU" },
	[COST_SLEEP] = { "sleep", "sleeping" },
	[COST_STOPPED] = { "stopped", "being stopped" },
	[COST_PATCHES] = { "psamp's patches", "waiting for psamp's patches" },
	[COST_RANKS] = { "other ranks", "waiting for other ranks" },
	[COST_JOINING] = { "ranks' start-up", "the ranks' start-up" },
	[COST_OTHER] = { "other waits", "other waits" },
};

const char *cost_phrase(enum cost cost)
{
	return words[cost].phrase;
}

static double share_of(const struct sheet *sheet, enum cost cost)
{
	return percent_of(sheet->budget.costs_ns[cost], sheet->budget.total_ns);
}

static bool is_mostly_gil(const struct sheet *sheet, enum cost cost)
{
	return cost == COST_LOCKS && sheet->budget.gil_ns > sheet->budget.costs_ns[cost] / 2;
}

static const char *phrase_of(const struct sheet *sheet, enum cost cost)
{
	return is_mostly_gil(sheet, cost) ? "waiting for the GIL" : words[cost].phrase;
}

static int compare_costs(const void *a, const void *b, void *costs_ns)
{
	const int64_t *times = costs_ns;
	enum cost first = *(const enum cost *)a, second = *(const enum cost *)b;
	return times[first] != times[second] ? COMPARE(times[second], times[first])
					     : COMPARE(first, second);
}

static void add_clause(struct text *out, const char *clause)
{
	text_add(out, ", ");
	wrap_for(out, utf8_length(clause), "");
	text_add(out, clause);
}

static void add_spot(struct text *out, const struct sheet *sheet, const char *before,
		     const struct spot *spot)
{
	scoped_text clause = { 0 };
	text_add(&clause, before);
	write_spot(&clause, sheet->profile, spot, 0);
	add_clause(out, clause.at);
}

// The place is named only if it stands out.
static void write_busiest(struct text *out, struct sheet *sheet, const char *before,
			  struct evidence *evidence)
{
	const struct batch *slowest = sheet->commands.lines.at;
	if (is_shared_among_commands(sheet) &&
	    percent_of(slowest->time_ns, sheet->commands.total_ns) >= NOTABLE_SHARE) {
		scoped_text clause = { 0 };
		text_add(&clause, before);
		write_slowest_command(&clause, sheet);
		add_clause(out, clause.at);
		*evidence = (struct evidence){ "processes", .view = VIEW_ACTIVE };
		return;
	}
	scoped(spots_fini) struct spots spots = { .ownership = &sheet->ownership };
	table_scan_each(sample_row, sample, &sheet->profile->tables[TABLE_SAMPLES])
		if (cost_among_ranks(&sheet->places, sample) == COST_USER)
			spots_add(&spots, sample->stack, sample->thread,
				  view_weight_ns(sheet->profile, sample, VIEW_CPU));
	const struct spot *top = spots_finish(&spots);
	if (!top || percent_of(top->time_ns, spots.total_ns) < NOTABLE_SHARE)
		return;
	add_spot(out, sheet, before, top);
	evidence->frame = top->frame;
}

static void write_main_wait(struct text *out, const struct sheet *sheet,
			    const struct holdup *holdup)
{
	const struct profile *profile = sheet->profile;
	text_printf(out, "The main thread spent %.0f %% of its time waiting%s ",
		    percent_of(holdup->time_ns, holdup->watched_ns),
		    holdup->knows_others ? " for" : ", probably for");
	write_party(out, profile, &holdup->others,
		    profile_thread(profile, holdup->waiters.thread)->process);
	add_spot(out, sheet,
		 holdup->cost == COST_LOCKS   ? "which held a lock in "
		 : holdup->others.threads > 1 ? "which were busiest in "
					      : "which was busiest in ",
		 &holdup->meanwhile);
}

static bool is_of_child(const struct profile *profile, int64_t thread, int64_t parents_thread)
{
	return thread && parents_thread &&
	       profile_process(profile, profile_thread(profile, thread)->process)->parent ==
		       profile_thread(profile, parents_thread)->process;
}

// A child that waits for its parent is not whom a user takes for the main thread.
static const struct holdup *find_main_wait(const struct sheet *sheet)
{
	vec_each(holdup, &sheet->holdups) {
		const struct thread_row *thread =
			profile_thread(sheet->profile, holdup->waiters.thread);
		if (holdup->meanwhile.frame && !holdup->is_for_tasks &&
		    (holdup->knows_others ||
		     is_of_child(sheet->profile, holdup->others.thread, holdup->waiters.thread)) &&
		    !is_of_child(sheet->profile, holdup->waiters.thread, holdup->others.thread) &&
		    holdup->waiters.threads == 1 &&
		    thread->tid == profile_process(sheet->profile, thread->process)->pid &&
		    percent_of(holdup->time_ns, sheet->span_ns) >= MAIN_WAIT_SHARE)
			return holdup;
	}
	return NULL;
}

static void write_longest_wait(struct text *out, const struct sheet *sheet, enum cost cost,
			       struct evidence *evidence)
{
	vec_each(holdup, &sheet->holdups) {
		if (holdup->cost != cost || !holdup->place.frame)
			continue;
		add_spot(out, sheet, "most of all in ", &holdup->place);
		if (holdup->meanwhile.frame)
			add_spot(out, sheet,
				 holdup->is_for_tasks	? "with its tasks in "
				 : holdup->knows_others ? "behind "
							: "probably behind ",
				 &holdup->meanwhile);
		evidence->frame = holdup->place.frame;
		return;
	}
}

static void write_largest(struct text *out, struct sheet *sheet, const enum cost *order,
			  struct evidence *evidence)
{
	bool is_idle = percent_of(sheet->budget.total_ns, sheet->span_ns) < NOTABLE_SHARE;
	text_printf(out, "%s went to %s (%.0f %%)",
		    is_idle ? "It was mostly idle. The rest of the time" : "The time",
		    phrase_of(sheet, order[0]), share_of(sheet, order[0]));
	// Work is one place, whether it is done in the kernel or not.
	bool is_work = order[0] <= COST_KERNEL,
	     has_second = share_of(sheet, order[1]) >= NOTABLE_SHARE;
	bool shares_place = is_work && order[1] <= COST_KERNEL;
	scoped_text second = { 0 };
	if (has_second)
		text_printf(&second, "and to %s (%.0f %%)", phrase_of(sheet, order[1]),
			    share_of(sheet, order[1]));
	if (has_second && shares_place)
		text_printf(out, " %s", second.at);
	if (is_work)
		write_busiest(out, sheet,
			      has_second && shares_place ? "with the most of both in "
							 : "most of all in ",
			      evidence);
	else
		write_longest_wait(out, sheet, order[0], evidence);
	if (has_second && !shares_place)
		add_clause(out, second.at);
}

static void write_count(struct text *out, int64_t count)
{
	if (count >= 1000000)
		text_printf(out, "%.1f million", (double)count / 1e6);
	else if (count >= 1000)
		text_printf(out, "%" PRId64 ",%03" PRId64, count / 1000, count % 1000);
	else
		text_int(out, count);
}

static void write_cost(struct text *out, const struct sheet *sheet, enum cost cost)
{
	const struct budget *budget = &sheet->budget;
	text_printf(out, "%s %.0f %%", words[cost].name, share_of(sheet, cost));
	bool may_be_paging = budget->major_faults >= budget->costs_ns[COST_DISK] / SLOW_FAULT_NS;
	int64_t faults = cost == COST_KERNEL		      ? budget->minor_faults
			 : cost == COST_DISK && may_be_paging ? budget->major_faults
							      : 0;
	if (is_mostly_gil(sheet, cost))
		text_add(out, " (mostly the GIL)");
	if (faults) {
		text_add(out, " (");
		write_count(out, faults);
		text_printf(out, " %spage fault%s)", cost == COST_DISK ? "major " : "",
			    plural(faults));
	}
	if (cost == COST_RUNQUEUE && budget->throttled_ns) {
		text_add(out, " (throttled for ");
		text_duration(out, budget->throttled_ns);
		text_char(out, ')');
	}
}

static void tell_budget(struct sheet *sheet, const enum cost *order)
{
	struct text *out = sheet_add(sheet, (struct evidence){ "timeline", .view = VIEW_ACTIVE });
	text_add(out, sheet->has_slowest_rank ? "Of " : "  Of ");
	text_duration(out, sheet->budget.active_ns);
	text_add(out, sheet->budget.active_ns > sheet->span_ns
			      ? " of active time, summed over threads:"
			      : " of active time:");
	for (size_t i = 0; i < COST_COUNT && share_of(sheet, order[i]) >= 0.5; i++) {
		scoped_text item = { 0 };
		write_cost(&item, sheet, order[i]);
		text_add(out, i ? ", " : " ");
		wrap_for(out, item.len, "  ");
		text_add(out, item.at);
	}
	text_char(out, '\n');
}

static void tell_starvation(struct sheet *sheet)
{
	const struct budget *budget = &sheet->budget;
	double used = (double)budget->cpu_ns / (double)MAX(sheet->span_ns, 1);
	bool is_throttled = percent_of(budget->throttled_ns, budget->costs_ns[COST_RUNQUEUE]) >=
			    NOTABLE_SHARE / 2;
	if (share_of(sheet, COST_RUNQUEUE) < NOTABLE_SHARE ||
	    (!is_throttled && !budget->allowed_cpus))
		return;
	struct text *out = sheet_add(sheet, (struct evidence){ "timeline", .view = VIEW_ACTIVE });
	if (is_throttled)
		text_printf(
			out,
			"  Its cgroup's quota is %g CPUs. Raise that limit, or run fewer threads.\n",
			(double)budget->quota_percent / 100);
	else if (used >= 0.75 * (double)budget->allowed_cpus)
		text_printf(out,
			    "  It runs more at once than fits the %" PRId64
			    " CPU%s that it may use. Run fewer, or give it more.\n",
			    budget->allowed_cpus, plural(budget->allowed_cpus));
	else
		text_printf(
			out,
			"  It got %.2f of the %" PRId64
			" CPU%s that it may use. Other programs took the rest; move it or them.\n",
			used, budget->allowed_cpus, plural(budget->allowed_cpus));
}

static void tell_spinning(struct sheet *sheet)
{
	double share = percent_of(sheet->budget.spinning_ns, sheet->budget.cpu_ns);
	if (share >= SPINNING_SHARE)
		text_printf(
			sheet_add(sheet, (struct evidence){ "flamegraph", .view = VIEW_CPU }),
			"  %.0f %% of the CPU time is spent inside waits for other ranks, so it is not work to speed up.\n",
			share);
}

// That a launcher waits for its ranks is no news.
static void tell_largest(struct sheet *sheet, const enum cost *order)
{
	const struct holdup *main_wait = sheet->compares_ranks ? NULL : find_main_wait(sheet);
	struct evidence evidence = { "flamegraph", VIEW_ACTIVE,
				     .frame = main_wait ? main_wait->meanwhile.frame : NULL };
	scoped_text sentence = { 0 };
	if (main_wait)
		write_main_wait(&sentence, sheet, main_wait);
	else
		write_largest(&sentence, sheet, order, &evidence);
	text_printf(sheet_add(sheet, evidence), "%s.\n", sentence.at);
}

void tell_time(struct sheet *sheet)
{
	sheet_begin_part(sheet, NULL);
	if (!sheet->budget.total_ns) {
		text_add(sheet_add(sheet, (struct evidence){ "timeline", .view = VIEW_WALL }),
			 "No thread was active.\n");
		return;
	}
	enum cost order[COST_COUNT];
	for (enum cost cost = 0; cost < COST_COUNT; cost++)
		order[cost] = cost;
	qsort_r(order, COST_COUNT, sizeof(*order), compare_costs, sheet->budget.costs_ns);
	if (!sheet->has_slowest_rank)
		tell_largest(sheet, order);
	tell_budget(sheet, order);
	tell_spinning(sheet);
	tell_starvation(sheet);
}
