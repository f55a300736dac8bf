#include "core/timeline.h"

#include "core/episodes.h"

struct track {
	struct sighting_record open; // STATE_UNKNOWN if there is none
	struct clock_record sighted; // the last of the equal sightings that `open` joins
	VEC(struct wait_row) waits;  // one per holder; end_ns is UNKNOWN while they last
	int64_t latest_start_ns;     // of the last wait, before it was joined to the one before
	int64_t cpu_ns;
	int64_t cuts; // how many the timeline had at its last sighting
};

struct timeline {
	struct profile *profile;
	struct track *tracks;
	struct episodes *episodes;
	struct clock_record last;  // the latest moment that any record has named
	struct clock_record floor; // what records say of the time before this is not used
	int64_t cuts;
};

struct timeline *timeline_new(struct profile *profile)
{
	struct timeline *timeline = must_calloc(1, sizeof(*timeline));
	timeline->profile = profile;
	timeline->tracks = must_calloc(profile->tables[TABLE_THREADS].len, sizeof(struct track));
	timeline->episodes = episodes_new(profile);
	return timeline;
}

static void close_sample(struct timeline *timeline, struct track *track, int64_t time_ns,
			 int64_t tick)
{
	const struct sighting_record *open = &track->open;
	if (open->state == STATE_UNKNOWN)
		return;
	struct sample_row row = {
		.time_ns = open->time_ns,
		.duration_ns = MAX(time_ns, open->time_ns) - open->time_ns,
		.cpu_ns = open->cpu_ns,
		.count = MAX(tick, open->tick) - open->tick,
		.thread = open->thread,
		.state = open->state,
		.syscall = open->syscall,
		.stack = open->stack,
		.unwind = open->unwind,
		.idle = UNKNOWN,
		.fault = open->fault,
		.rss_bytes = open->rss_bytes > 0 ? open->rss_bytes : UNKNOWN,
	};
	if (row.duration_ns || row.count || row.cpu_ns)
		table_append(&timeline->profile->tables[TABLE_SAMPLES], &row);
	track->cpu_ns = sum_ns(track->cpu_ns, row.cpu_ns);
}

// Equal samples are joined, but each sighting of a blocked thread is another wait.
static void end_sighting(struct timeline *timeline, struct track *track, struct clock_record end)
{
	struct sighting_record seen = track->open;
	seen.time_ns = track->sighted.time_ns;
	seen.tick = track->sighted.tick;
	bool waits = track->waits.len && track->waits.at[0].end_ns == UNKNOWN;
	struct wait_row wait = waits ? track->waits.at[0] : (struct wait_row){ 0 };
	// Of several that could end it, the first is no more likely than the others.
	if (track->waits.len > 1 && wait.class != CLASS_LOCK)
		wait.holder_thread = wait.holder_stack = 0;
	if (seen.thread && end.time_ns > seen.time_ns)
		episodes_add(timeline->episodes, &seen, end, waits ? &wait : NULL);
	if (waits)
		vec_each(each, &track->waits)
			each->longest_ns = MAX(each->longest_ns, end.time_ns - seen.time_ns);
	track->sighted = end;
}

static void end_waits(struct track *track, int64_t time_ns)
{
	vec_each(wait, &track->waits)
		if (wait->end_ns == UNKNOWN)
			wait->end_ns = MAX(time_ns, wait->start_ns);
}

static void flush_waits(struct timeline *timeline, struct track *track)
{
	vec_each(wait, &track->waits)
		if (wait->end_ns > wait->start_ns || wait->finding)
			table_append(&timeline->profile->tables[TABLE_WAITS], wait);
	track->waits.len = 0;
}

void timeline_advance(struct timeline *timeline, struct clock_record now)
{
	timeline->last.time_ns = MAX(timeline->last.time_ns, now.time_ns);
	timeline->last.tick = MAX(timeline->last.tick, now.tick);
}

void timeline_add_sighting(struct timeline *timeline, const struct sighting_record *record)
{
	struct sighting_record clamped = *record, *seen = &clamped;
	seen->time_ns = MAX(seen->time_ns, timeline->floor.time_ns);
	seen->tick = MAX(seen->tick, timeline->floor.tick);
	struct track *track = &timeline->tracks[seen->thread - 1];
	struct sighting_record *open = &track->open;
	const char *syscall = strings_intern(&timeline->profile->strings, seen->syscall);
	timeline_advance(timeline, (struct clock_record){ seen->time_ns, seen->tick });
	track->cuts = timeline->cuts;
	end_sighting(timeline, track, (struct clock_record){ seen->time_ns, seen->tick });
	end_waits(track, seen->time_ns);
	if (open->state != seen->state || open->stack != seen->stack || open->syscall != syscall ||
	    open->unwind != seen->unwind || open->fault != seen->fault ||
	    open->rss_bytes != seen->rss_bytes) {
		close_sample(timeline, track, seen->time_ns, seen->tick);
		*open = *seen;
		open->syscall = syscall;
		open->cpu_ns = 0;
	}
	open->cpu_ns = sum_ns(open->cpu_ns, seen->cpu_ns);
}

void timeline_add_still(struct timeline *timeline, const struct sighting_record *still)
{
	if (timeline->tracks[still->thread - 1].cuts != timeline->cuts)
		timeline_add_sighting(timeline, still);
}

static bool same_wait(const struct wait_row *a, const struct wait_row *b)
{
	return a->object == b->object && a->stack == b->stack &&
	       a->holder_process == b->holder_process && a->holder_thread == b->holder_thread &&
	       a->holder_stack == b->holder_stack && a->finding == b->finding;
}

// Makes way for a wait's first holder, which takes over the row that it goes on from.
static void begin_wait(struct timeline *timeline, struct track *track, struct wait_row *wait)
{
	const struct wait_row *last = track->waits.len ? &track->waits.at[0] : NULL;
	bool restates = last && last->end_ns == UNKNOWN && track->latest_start_ns == wait->start_ns;
	bool continues = last && track->waits.len == 1 && last->end_ns == wait->start_ns &&
			 same_wait(last, wait);
	int64_t start_ns = wait->start_ns;
	if (restates || continues) {
		wait->start_ns = last->start_ns;
		wait->longest_ns = last->longest_ns;
		wait->peer_endpoint = wait->peer_endpoint ?: last->peer_endpoint;
		track->waits.len = 0;
	}
	end_waits(track, start_ns);
	flush_waits(timeline, track);
	track->latest_start_ns = start_ns;
}

void timeline_add_wait(struct timeline *timeline, const struct wait_row *wait)
{
	struct track *track = &timeline->tracks[wait->thread - 1];
	struct wait_row row = *wait;
	row.start_ns = MAX(row.start_ns, timeline->floor.time_ns);
	bool first_holder = wait->end_ns == 0 || !track->waits.len;
	row.longest_ns = UNKNOWN;
	if (first_holder)
		begin_wait(timeline, track, &row);
	else
		row.start_ns = track->waits.at[0].start_ns;
	row.end_ns = UNKNOWN;
	profile_keep_strings(timeline->profile, TABLE_WAITS, &row);
	vec_push(&track->waits, row);
}

static int64_t step_towards(int64_t from, int64_t to, int64_t steps)
{
	return to > from ? from + (to - from) / steps : from;
}

void timeline_add_repeats(struct timeline *timeline, const struct repeats_record *repeats)
{
	struct track *track = &timeline->tracks[repeats->thread - 1];
	bool waits = track->waits.len && track->waits.at[0].end_ns == UNKNOWN;
	struct wait_row wait = waits ? track->waits.at[0] : (struct wait_row){ 0 };
	for (int64_t left = repeats->count; left > 0 && track->open.state != STATE_UNKNOWN;
	     left--) {
		struct sighting_record seen = track->open;
		seen.time_ns = step_towards(track->sighted.time_ns, repeats->time_ns, left);
		seen.tick = step_towards(track->sighted.tick, repeats->tick, left);
		seen.cpu_ns = left == 1 ? repeats->cpu_ns : 0;
		timeline_add_sighting(timeline, &seen);
		wait.start_ns = seen.time_ns;
		wait.end_ns = 0;
		if (waits)
			timeline_add_wait(timeline, &wait);
	}
}

int64_t timeline_cut(struct timeline *timeline)
{
	struct clock_record end = timeline->last;
	for (size_t i = 0; i < timeline->profile->tables[TABLE_THREADS].len; i++) {
		struct track *track = &timeline->tracks[i];
		end_sighting(timeline, track, end);
		close_sample(timeline, track, end.time_ns, end.tick);
		track->open = (struct sighting_record){ 0 };
		end_waits(track, end.time_ns);
		flush_waits(timeline, track);
	}
	timeline->floor = end;
	timeline->cuts++;
	return end.time_ns;
}

void timeline_resume(struct timeline *timeline, struct clock_record now)
{
	timeline_advance(timeline, now);
	timeline->floor = timeline->last;
}

int64_t timeline_finish(struct timeline *timeline)
{
	int64_t end_ns = timeline_cut(timeline);
	table_each(thread_row, thread, &timeline->profile->tables[TABLE_THREADS]) {
		struct track *track = &timeline->tracks[thread->thread - 1];
		vec_fini(&track->waits);
		if (thread->cpu_ns == UNKNOWN)
			thread->cpu_ns = track->cpu_ns;
	}
	episodes_finish(timeline->episodes);
	free(timeline->tracks);
	free(timeline);
	return end_ns;
}
