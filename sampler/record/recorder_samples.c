// Sightings, gaps and CPU time.
#include "sampler/record/recorder_internal.h"

// After a kill of psamp, a thread that polled seems to have slept through at most this long.
#define MAX_HELD_NS (10 * SECOND)

void recorder_write_repeats(struct recorder *recorder, struct thread_track *track)
{
	struct repeats_record record = track->repeats.record;
	record.thread = period_key(&recorder->keys, TABLE_THREADS, track->row.thread);
	if (record.count)
		journal_add(recorder->journal, RECORD_REPEATS, &record);
	track->repeats = (struct series_of_repeats){ 0 };
}

void recorder_flush_repeats(struct recorder *recorder, struct moment now, bool all)
{
	size_t kept = 0;
	vec_each(id, &recorder->repeaters) {
		struct thread_track *track = map_get_pointer(&recorder->threads, *id, 0);
		if (!track)
			continue;
		if (all || track->repeats.record.cpu_ns ||
		    now.ns - track->repeats.first_ns > MAX_HELD_NS)
			recorder_write_repeats(recorder, track);
		track->is_among_repeaters = track->repeats.record.count;
		if (track->is_among_repeaters)
			recorder->repeaters.at[kept++] = *id;
	}
	recorder->repeaters.len = kept;
}

static void move_on(struct thread_track *track, struct moment since)
{
	track->recorded = (struct moment){ MAX(since.ns, track->recorded.ns),
					   MAX(since.tick, track->recorded.tick) };
	track->wait_start_ns = UNKNOWN;
	track->finding = 0;
}

static void add_record(struct recorder *recorder, struct thread_track *track, struct moment since,
		       struct sighting_record record)
{
	recorder_write_repeats(recorder, track);
	move_on(track, since);
	record.thread = period_key(&recorder->keys, TABLE_THREADS, track->row.thread);
	record.time_ns = recorder_time(recorder, track->recorded);
	record.tick = track->recorded.tick;
	if (record.thread)
		journal_add(recorder->journal, RECORD_SIGHTING, &record);
	track->last = record;
	track->may_repeat = false;
	track->wait_hash = 0;
}

static bool is_repeat(const struct thread_track *track, const struct thread *thread,
		      const struct sighting_record *record)
{
	const struct sighting_record *last = &track->last;
	const struct wait *wait = &thread->seen.wait;
	return track->may_repeat && last->state == record->state && last->stack == record->stack &&
	       last->syscall == record->syscall && last->unwind == record->unwind && !last->fault &&
	       !record->fault && track->wait_kind == wait->kind && !wait->call &&
	       !wait->kind == !track->wait_hash;
}

// One that comes out of step begins a series of its own, so that a long wait is not averaged away.
static void add_repeat(struct recorder *recorder, struct thread *thread, struct thread_track *track,
		       struct moment since, int64_t cpu_ns)
{
	struct series_of_repeats *series = &track->repeats;
	int64_t ticks = MAX(since.tick - track->recorded.tick, 0);
	if (series->record.count == MAX_REPEATS ||
	    llabs(ticks - series->pace_ticks) > 1 + series->pace_ticks / 8)
		recorder_write_repeats(recorder, track);
	move_on(track, since);
	if (!series->record.count++) {
		series->first_ns = track->recorded.ns;
		series->pace_ticks = ticks;
	}
	series->record.time_ns = recorder_time(recorder, track->recorded);
	series->record.tick = track->recorded.tick;
	series->record.cpu_ns += cpu_ns;
	if (!track->is_among_repeaters)
		vec_push(&recorder->repeaters, thread->id);
	track->is_among_repeaters = true;
}

struct sighting_record recorder_add_sighting(struct recorder *recorder, struct thread *thread,
					     struct moment since, int64_t cpu_ns)
{
	struct thread_track *track = recorder_track(recorder, thread);
	struct sighting_record record = {
		.thread = track->row.thread,
		.cpu_ns = cpu_ns,
		.state = thread->seen.state,
		.syscall = strings_intern(&recorder->words, call_name(thread->seen.call.number)),
		.stack = recorder_stack_of(recorder, thread),
		.unwind = thread->seen.backtrace.quality,
		.fault = thread->is_in_fault,
		.rss_bytes = thread->is_in_fault ? thread->stat.resident_pages * PAGE_BYTES : 0,
	};
	if (is_repeat(track, thread, &record))
		add_repeat(recorder, thread, track, since, cpu_ns);
	else
		add_record(recorder, track, since, record);
	track->may_repeat = true;
	track->wait_kind = thread->seen.wait.kind;
	return record;
}

void recorder_add_gap(struct recorder *recorder, struct thread *thread, struct moment since)
{
	struct thread_track *track = map_get_pointer(&recorder->threads, thread->id, 0);
	if (track && track->last.state)
		add_record(recorder, track, since, (struct sighting_record){ 0 });
}

void recorder_add_cpu(struct recorder *recorder, struct thread *thread,
		      const struct sighting_record *sample, struct moment at, int64_t cpu_ns)
{
	struct thread_track ended = { .row.thread = sample->thread };
	struct thread_track *track = thread ? recorder_track(recorder, thread) : &ended;
	struct sighting_record record = *sample;
	record.cpu_ns = cpu_ns;
	add_record(recorder, track, at, record);
	if (!thread)
		add_record(recorder, track, at, (struct sighting_record){ 0 });
}

static struct sighting_record marker_sample(struct recorder *recorder, int64_t thread,
					    enum marker marker)
{
	int64_t stack = recorder_stack_key(recorder, &(struct frame){ .address = marker }, 1);
	return (struct sighting_record){ .thread = thread, .state = STATE_RUNNING, .stack = stack };
}

struct sighting_record recorder_marker(struct recorder *recorder, struct thread *thread,
				       enum marker marker)
{
	return marker_sample(recorder, recorder_thread_key(recorder, thread), marker);
}

void recorder_add_unseen_cpu(struct recorder *recorder, struct moment at, int64_t cpu_ns)
{
	if (!recorder->first_thread)
		return;
	struct sighting_record sample =
		marker_sample(recorder, recorder->first_thread, MARKER_TOO_SHORT);
	recorder_add_cpu(recorder, NULL, &sample, at, cpu_ns);
}
