#include "core/replay.h"

#include "core/reweigh.h"
#include "core/stack_builder.h"
#include "core/timeline.h"

struct site {
	int64_t module, address;
	VEC(struct frame_row) frames; // outermost first
};

// Names reach the journal after the stacks that use them, so there are two passes: the first
// reads what things are, and the second what happened.
struct replay {
	struct profile *profile;
	VEC(struct site) sites;
	VEC(struct stack_row) nodes; // `frame` is a site; `stack` becomes the profile's key
	struct timeline *timeline;
	struct clock_record clock;
	size_t good_records;
	bool ended;
};

static bool is_key(int64_t key, size_t count)
{
	return key >= 1 && (uint64_t)key <= count;
}

static bool add_name(struct replay *replay, const struct name_record *name)
{
	if (!is_key(name->site, replay->sites.len))
		return false;
	struct site *site = &replay->sites.at[name->site - 1];
	struct strings *strings = &replay->profile->strings;
	if (name->depth == 0)
		site->frames.len = 0;
	vec_push(&site->frames, {
					.kind = name->kind,
					.function = strings_intern(strings, name->function),
					.file = strings_intern(strings, name->file),
					.line = name->line,
					.module = site->module,
					.address = site->address,
				});
	return true;
}

static bool add_row(struct profile *profile, enum table_id id, const void *row)
{
	if (profile_dangling_key(profile, id, row))
		return false;
	int64_t key = table_schemas[id].keyed ? *(const int64_t *)row : 0;
	size_t count = profile->tables[id].len;
	if (is_key(key, count))
		profile_replace(profile, id, row);
	else if (!table_schemas[id].keyed || is_key(key, count + 1))
		profile_add(profile, id, row);
	else
		return false;
	return true;
}

static bool define(struct replay *replay, int type, const void *row)
{
	struct profile *profile = replay->profile;
	const struct site_record *site = row;
	const struct stack_row *node = row;
	const struct meta_row *meta = row;
	const struct diagnostic_row *diagnostic = row;
	switch (type) {
	case RECORD_SITE:
		if (site->module && !is_key(site->module, profile->tables[TABLE_MODULES].len))
			return false;
		vec_push(&replay->sites, { .module = site->module, .address = site->address });
		return true;
	case RECORD_NAME:
		return add_name(replay, row);
	case TABLE_STACKS:
		if (!is_key(node->frame, replay->sites.len) ||
		    (uint64_t)node->parent > replay->nodes.len)
			return false;
		vec_push(&replay->nodes, *node);
		return true;
	case TABLE_META:
		profile_set_meta(profile, meta->key, meta->value);
		return true;
	case TABLE_DIAGNOSTICS:
		profile_diagnose(profile, diagnostic->code, diagnostic->count, diagnostic->message);
		return true;
	case TABLE_TASKS:
		return true;
	case TABLE_FRAMES:
	case TABLE_SAMPLES:
	case TABLE_WAITS:
		return false;
	default:
		return type >= TABLE_COUNT || add_row(profile, (enum table_id)type, row);
	}
}

static bool first_pass(int type, void *row, void *context)
{
	struct replay *replay = context;
	bool good = define(replay, type, row);
	replay->good_records += good;
	return good;
}

static void build_stacks(struct replay *replay)
{
	struct stack_builder builder = { .profile = replay->profile };
	vec_each(site, &replay->sites) {
		if (!site->frames.len)
			vec_push(&site->frames, { .line = UNKNOWN,
						  .module = site->module,
						  .address = site->address });
		vec_each(frame, &site->frames)
			frame->frame = stack_builder_frame(&builder, frame);
	}
	vec_each(node, &replay->nodes) {
		node->stack = node->parent ? replay->nodes.at[node->parent - 1].stack : 0;
		vec_each(frame, &vec_item(&replay->sites, node->frame - 1)->frames)
			node->stack = stack_builder_push(&builder, node->stack, frame->frame);
	}
	stack_builder_fini(&builder);
}

static bool translate_stack(const struct replay *replay, int64_t *stack)
{
	if ((uint64_t)*stack > replay->nodes.len)
		return false;
	*stack = *stack ? replay->nodes.at[*stack - 1].stack : 0;
	return true;
}

static bool second_pass(int type, void *row, void *context)
{
	struct replay *replay = context;
	if (!replay->good_records--)
		return false;
	if (type == RECORD_SIGHTING) {
		struct sighting_record *seen = row;
		if (!is_key(seen->thread, replay->profile->tables[TABLE_THREADS].len) ||
		    !translate_stack(replay, &seen->stack) || seen->time_ns < 0 || seen->tick < 0)
			return false;
		timeline_add_sighting(replay->timeline, seen);
	} else if (type == RECORD_WAIT) {
		struct wait_row *wait = row;
		if (!translate_stack(replay, &wait->stack) ||
		    !translate_stack(replay, &wait->holder_stack) || wait->start_ns < 0 ||
		    profile_dangling_key(replay->profile, TABLE_WAITS, wait))
			return false;
		timeline_add_wait(replay->timeline, wait);
	} else if (type == TABLE_TASKS) {
		return translate_stack(replay, &((struct task_row *)row)->stack) &&
		       add_row(replay->profile, TABLE_TASKS, row);
	} else if (type == RECORD_CLOCK || type == RECORD_END) {
		replay->clock = *(const struct clock_record *)row;
		replay->ended = type == RECORD_END;
	}
	return true;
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

struct profile *journal_replay(const struct journal *journal)
{
	struct profile *profile = profile_new();
	struct replay replay = { .profile = profile };
	journal_read(journal, first_pass, &replay);
	build_stacks(&replay);
	vec_each(site, &replay.sites)
		vec_fini(&site->frames);
	vec_fini(&replay.sites);

	replay.timeline = timeline_new(profile);
	journal_read(journal, second_pass, &replay);
	vec_fini(&replay.nodes);
	close_open_ends(profile, timeline_finish(replay.timeline, &replay.clock));
	profile_correct_skid(profile);
	if (!profile_meta(profile, "last_look_ns"))
		profile_set_meta(profile, "last_look_ns", profile_meta(profile, "duration_ns"));
	if (!replay.ended)
		profile_diagnose(profile, "partial-recording", 1,
				 "the recording was cut short; this is what its journal held");
	return profile;
}
