#include "core/replay.h"

#include <inttypes.h>

#include "core/calls.h"
#include "core/journal_stacks.h"
#include "core/reweigh.h"
#include "core/timeline.h"
#include "core/upgrade.h"

enum {
	MAX_HOLES_TOLD = 32
};

// Damage, from where it starts until a record tells the time again.
struct hole {
	bool open;
	struct byte_range bytes;
	int64_t start_ns;
};

// Names reach the journal after the stacks that use them, so there are two passes: the first
// reads what things are, and the second what happened.
struct replay {
	struct profile *profile;
	struct definitions definitions;
	struct timeline *timeline;
	uint64_t records;   // counted in each pass
	struct map refused; // the numbers of those that the first pass could not use
	struct hole hole;
	size_t holes;
	bool ended;
};

static void define(int type, void *row, struct byte_range where, void *context)
{
	struct replay *replay = context;
	replay->records++;
	if (definitions_add(&replay->definitions, type, row))
		return;
	map_put(&replay->refused, replay->records, 0, 1);
	definitions_note_damage(&replay->definitions, where);
}

static void allow_for_damage(struct byte_range where, void *context)
{
	definitions_note_damage(&((struct replay *)context)->definitions, where);
}

static void open_hole(struct byte_range where, void *context)
{
	struct replay *replay = context;
	struct hole *hole = &replay->hole;
	if (!hole->open)
		*hole = (struct hole){ true, where, timeline_cut(replay->timeline) };
	hole->bytes.end = MAX(hole->bytes.end, where.end);
}

static void add_seconds(struct text *out, int64_t time_ns)
{
	text_printf(out, "%.3f s", (double)time_ns / SECOND);
}

// `end_ns` is UNKNOWN if nothing follows the hole.
static void close_hole(struct replay *replay, int64_t end_ns)
{
	struct hole *hole = &replay->hole;
	hole->open = false;
	if (++replay->holes > MAX_HOLES_TOLD) {
		profile_diagnose(replay->profile, DAMAGED_JOURNAL, 1,
				 "the journal is damaged in a later place too");
		return;
	}
	scoped_text message = { 0 };
	if (hole->bytes.end > hole->bytes.start)
		text_printf(&message, "the journal is damaged in bytes %" PRIu64 " to %" PRIu64,
			    hole->bytes.start, hole->bytes.end - 1);
	else
		text_printf(&message, "the journal lacks a part before byte %" PRIu64,
			    hole->bytes.start);
	text_add(&message, ", so there are no samples from ");
	add_seconds(&message, hole->start_ns);
	text_add(&message, end_ns == UNKNOWN ? " on" : " to ");
	if (end_ns != UNKNOWN)
		add_seconds(&message, end_ns);
	profile_diagnose(replay->profile, DAMAGED_JOURNAL, 1, message.at);
}

static bool tell_time(struct replay *replay, struct clock_record now)
{
	if (now.time_ns < 0 || now.tick < 0)
		return false;
	if (replay->hole.open && now.time_ns > replay->hole.start_ns) {
		close_hole(replay, now.time_ns);
		timeline_resume(replay->timeline, now);
	}
	timeline_advance(replay->timeline, now);
	return true;
}

static bool add_sighting(struct replay *replay, int type, struct sighting_record *seen)
{
	if (seen->thread < 1 ||
	    (uint64_t)seen->thread > replay->profile->tables[TABLE_THREADS].len ||
	    !journal_stacks_translate(&replay->definitions, &seen->stack, &seen->unwind) ||
	    !tell_time(replay, (struct clock_record){ seen->time_ns, seen->tick }))
		return false;
	if (type == RECORD_SIGHTING)
		timeline_add_sighting(replay->timeline, seen);
	else if (!replay->hole.open)
		timeline_add_still(replay->timeline, seen);
	return true;
}

static bool add_wait(struct replay *replay, struct wait_row *wait)
{
	if (!journal_stacks_translate(&replay->definitions, &wait->stack, NULL) ||
	    !journal_stacks_translate(&replay->definitions, &wait->holder_stack, NULL) ||
	    wait->start_ns < 0 || profile_dangling_key(replay->profile, TABLE_WAITS, wait))
		return false;
	timeline_add_wait(replay->timeline, wait);
	return true;
}

static bool add_repeats(struct replay *replay, const struct repeats_record *repeats)
{
	if (repeats->thread < 1 ||
	    (uint64_t)repeats->thread > replay->profile->tables[TABLE_THREADS].len ||
	    repeats->count < 1 || repeats->count > MAX_REPEATS ||
	    !tell_time(replay, (struct clock_record){ repeats->time_ns, repeats->tick }))
		return false;
	timeline_add_repeats(replay->timeline, repeats);
	return true;
}

static bool add_event(struct replay *replay, int type, void *row)
{
	switch (type) {
	case RECORD_SIGHTING:
	case RECORD_STILL:
		return add_sighting(replay, type, row);
	case RECORD_REPEATS:
		return add_repeats(replay, row);
	case RECORD_WAIT:
		return add_wait(replay, row);
	case RECORD_CLOCK:
	case RECORD_END:
		replay->ended = type == RECORD_END;
		return tell_time(replay, *(const struct clock_record *)row);
	default:
		return true;
	}
}

static void play(int type, void *row, struct byte_range where, void *context)
{
	struct replay *replay = context;
	if (map_get(&replay->refused, ++replay->records, 0) || !add_event(replay, type, row))
		open_hole(where, replay);
}

static void close_open_ends(struct profile *profile, int64_t end_ns)
{
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES])
		if (process->end_ns == UNKNOWN)
			process->end_ns = MAX(end_ns, process->start_ns);
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS])
		if (thread->end_ns == UNKNOWN)
			thread->end_ns = MAX(end_ns, thread->start_ns);
	profile_set_meta_integer(profile, "duration_ns", end_ns);
}

static void complete_meta(struct profile *profile)
{
	if (!profile_meta(profile, "format_version"))
		profile_set_meta_integer(profile, "format_version", FORMAT_VERSION);
	if (!profile_meta(profile, "verdict"))
		profile_set_meta(profile, "verdict", "unknown");
	if (!profile_meta(profile, "last_look_ns"))
		profile_set_meta(profile, "last_look_ns", profile_meta(profile, "duration_ns"));
}

struct profile *journal_replay(const struct journal *journal, int64_t most_stacks)
{
	struct profile *profile = profile_new();
	struct replay replay = { .profile = profile, .definitions = definitions_for(profile) };
	journal_read(journal, &(struct journal_visitor){ define, allow_for_damage, &replay });
	most_stacks = most_stacks ?: journal_most_stacks(journal);
	journal_stacks_build(&replay.definitions, journal,
			     most_stacks > 0 ? (size_t)most_stacks : SIZE_MAX);
	definitions_finish(&replay.definitions);

	replay.timeline = timeline_new(profile);
	replay.records = 0;
	journal_read(journal, &(struct journal_visitor){ play, open_hole, &replay });
	if (replay.hole.open)
		close_hole(&replay, UNKNOWN);
	definitions_fini(&replay.definitions);
	map_fini(&replay.refused);
	close_open_ends(profile, timeline_finish(replay.timeline));
	profile_correct_skid(profile);
	profile_settle_calls(profile);
	complete_meta(profile);
	profile_upgrade(profile);
	if (!replay.ended)
		profile_diagnose(
			profile, "partial-recording", 1,
			profile->tables[TABLE_CALLS].len || profile->tables[TABLE_RANGES].len
				? "the recording was cut short; this is what its journal held, which may lack the last third of any traced calls, or all in the first second"
				: "the recording was cut short; this is what its journal held");
	return profile;
}

static void find_limit(int type, void *row, struct byte_range where, void *limit)
{
	const struct meta_row *meta = row;
	if (type == TABLE_META && same_string(meta->key, "max_stacks") && meta->value)
		*(int64_t *)limit = MIN(MAX(strtoll(meta->value, NULL, 10), 0), INT32_MAX);
}

int64_t journal_most_stacks(const struct journal *journal)
{
	int64_t limit = 0;
	struct journal start = { .fd = journal->fd,
				 .written = MIN(journal->written, 64 * KIB),
				 .version = journal->version };
	journal_read(&start, &(struct journal_visitor){ .record = find_limit, .context = &limit });
	return limit;
}
