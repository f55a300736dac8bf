#include "core/episodes.h"

#include <math.h>

// Shorter ones are no more than the scheduler's own doing.
#define SHORTEST_NS (20 * MILLISECOND)
// The chance that a thread shows such a burst although it has none.
#define FALSE_BURSTS 0.001
enum {
	// One tick may be long because psamp was late, so a thread must have been seen to stay.
	FEWEST_TICKS = 3,
	// A thread is otherwise busy if it is on a CPU for one part in this many of the rest.
	BUSY_SHARE = 50,
	// With fewer runs of work than this, they are a job's phases.
	FEWEST_RUNS = 10,
	// A burst is at least this many times as long as most of its thread's runs.
	BURST_FACTOR = 4,
	// Of the bursts that are told, one in this many may be chance.
	FALSE_SHARE = 20,
	RUN_SIZES = 24,
	SHORT_RUNS = 32,
};

struct history {
	int64_t watched_ns, ticks, running_ticks, runs;
	int64_t episodes_ns;
	int64_t runs_by_size[RUN_SIZES];   // by the whole part of log2 of their ticks
	int32_t runs_by_ticks[SHORT_RUNS]; // the last has all longer ones too
	// The run of work that is under way, and a stack from the middle of it.
	struct episode_row run;
	int64_t run_ticks, later_stack;
};

struct episodes {
	struct profile *profile;
	struct history *threads;
};

struct episodes *episodes_new(struct profile *profile)
{
	struct episodes *episodes = must_malloc(sizeof(*episodes));
	*episodes = (struct episodes){ profile, must_calloc(profile->tables[TABLE_THREADS].len + 1,
							    sizeof(struct history)) };
	return episodes;
}

static void propose(struct episodes *episodes, const struct episode_row *row, int64_t ticks)
{
	if (ticks >= FEWEST_TICKS && row->end_ns - row->start_ns >= SHORTEST_NS)
		profile_add(episodes->profile, TABLE_EPISODES, row);
}

static void end_run(struct episodes *episodes, struct history *history)
{
	if (!history->run_ticks)
		return;
	if (history->runs++)
		propose(episodes, &history->run, history->run_ticks);
	history->runs_by_size[MIN(ilogb((double)history->run_ticks), RUN_SIZES - 1)]++;
	history->runs_by_ticks[MIN(history->run_ticks, SHORT_RUNS - 1)]++;
	history->run_ticks = 0;
}

static void extend_run(struct history *history, const struct sighting_record *seen, int64_t end_ns)
{
	if (!history->run_ticks) {
		history->run = (struct episode_row){ seen->time_ns, .kind = "burst",
						     .thread = seen->thread };
		history->later_stack = seen->stack;
	}
	history->run.end_ns = end_ns;
	history->run_ticks++;
	history->running_ticks++;
	if (history->run_ticks & (history->run_ticks - 1))
		return;
	history->run.stack = history->later_stack;
	history->later_stack = seen->stack;
}

void episodes_add(struct episodes *episodes, const struct sighting_record *seen,
		  struct clock_record end, const struct wait_row *wait)
{
	struct history *history = &episodes->threads[seen->thread];
	// A thread's first and last runs are its start and its end, and no bursts.
	if (state_is_blocked(seen->state))
		end_run(episodes, history);
	else if (seen->state == STATE_UNKNOWN)
		history->run_ticks = 0;
	if (seen->state == STATE_UNKNOWN)
		return;
	history->watched_ns = sum_ns(history->watched_ns, end.time_ns - seen->time_ns);
	history->ticks = sum_ns(history->ticks, MAX(end.tick - seen->tick, 1));
	if (seen->state == STATE_RUNNING)
		extend_run(history, seen, end.time_ns);
	else if (wait && !wait->role && wait->class != CLASS_IDLE && wait->class != CLASS_EXIT)
		propose(episodes,
			&(struct episode_row){ seen->time_ns, end.time_ns, "wait", seen->thread,
					       wait->object, seen->stack, wait->holder_thread,
					       .holder_stack = wait->holder_stack },
			end.tick - seen->tick);
}

// A thread that runs for a share of its time is found running several times in a row by chance. For
// one that runs most of the time, a long run is nothing unusual.
static bool is_unusual_burst(const struct history *history, int64_t span_ns)
{
	if (history->runs < FEWEST_RUNS)
		return false;
	double ticks = (double)span_ns * (double)history->ticks / (double)history->watched_ns;
	double share = MAX((double)history->running_ticks - ticks, 1) /
		       MAX((double)history->ticks - ticks, 1);
	int64_t far_shorter = 0;
	for (int size = 0; size < RUN_SIZES && ldexp(BURST_FACTOR, size) <= ticks; size++)
		far_shorter += history->runs_by_size[size];
	// Several that are each a little unlikely are no chance together.
	double by_chance = (double)history->runs * pow(share, ticks - 1), as_long = 0;
	for (int64_t size = SHORT_RUNS - 1; size > 0 && (double)size + 0.5 > ticks; size--)
		as_long += history->runs_by_ticks[size];
	as_long = MAX(as_long, 1);
	return share < 0.5 && far_shorter > history->runs / 2 &&
	       by_chance < as_long / FALSE_SHARE &&
	       as_long * log(by_chance) - lgamma_r(as_long + 1, &(int){ 0 }) < log(FALSE_BURSTS);
}

static int64_t length_of(const struct episode_row *episode)
{
	return episode->start_ns >= 0 && episode->end_ns > episode->start_ns
		       ? episode->end_ns - episode->start_ns
		       : 0;
}

static bool is_kept(void *row, void *context)
{
	const struct episodes *episodes = context;
	const struct episode_row *episode = row;
	const struct history *history = &episodes->threads[episode->thread];
	const struct thread_row *thread = profile_thread(episodes->profile, episode->thread);
	if (same_string(episode->kind, "burst"))
		return is_unusual_burst(history, length_of(episode));
	int64_t life_ns = history->watched_ns ?: MAX(thread->end_ns, 0) - MAX(thread->start_ns, 0);
	return thread->cpu_ns >= SHORTEST_NS &&
	       thread->cpu_ns >= (MAX(life_ns, 0) - history->episodes_ns) / BUSY_SHARE;
}

void episodes_finish(struct episodes *episodes)
{
	struct table *table = &episodes->profile->tables[TABLE_EPISODES];
	table_scan_each(episode_row, episode, table) {
		int64_t *total_ns = &episodes->threads[episode->thread].episodes_ns;
		*total_ns = sum_ns(*total_ns, episode->object ? length_of(episode) : 0);
	}
	table_rewrite(table, is_kept, episodes);
	free(episodes->threads);
	free(episodes);
}
