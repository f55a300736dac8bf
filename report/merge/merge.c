#include "report/merge/merge.h"

#include <errno.h>
#include <inttypes.h>

#include "report/analysis/look.h"
#include "report/merge/joint_look.h"
#include "report/merge/periods.h"
#include "report/text/rank_findings.h"

// A host of the same name whose boot clock is off by more than this has been restarted.
#define SAME_BOOT_NS (10 * SECOND)

struct merge *merge_new(void)
{
	struct merge *merge = must_malloc(sizeof(*merge));
	*merge = (struct merge){ .profile = profile_new(),
				 .zero_utc_ns = UNKNOWN,
				 .last_look_ns = UNKNOWN };
	merge->builder.profile = merge->profile;
	static const char *const keys[] = { "format_version", "psamp_version", "mode",
					    "command",	      "start_utc",     "duration_ns",
					    "rate_hz",	      "exit_status",   "verdict" };
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		profile_set_meta(merge->profile, keys[i], NULL);
	return merge;
}

// The merge's host of that name and boot, or NULL. *slot is where a new one would go.
static const struct host_row *find_host(struct merge *merge, const struct host_row *host,
					int64_t offset_ns, uint64_t *slot)
{
	uintptr_t name = (uintptr_t)strings_intern(&merge->profile->strings, host->name);
	const struct host_row *known;
	for (*slot = 0; (known = profile_row(merge->profile, TABLE_HOSTS,
					     (int64_t)map_get(&merge->hosts, name, *slot)));
	     ++*slot)
		if (llabs(time_moved(host->boottime_at_zero_ns, -offset_ns) -
			  known->boottime_at_zero_ns) < SAME_BOOT_NS)
			break;
	return known;
}

static void place_in_time(struct merge *merge, struct input *input, int64_t start_utc_ns)
{
	if (!merge->recordings)
		merge->zero_utc_ns = start_utc_ns;
	input->offset_ns = time_moved(start_utc_ns - merge->zero_utc_ns, 0);
	periods_find_recording(merge, input);
	uint64_t slot;
	table_each(host_row, host, &input->profile->tables[TABLE_HOSTS]) {
		const struct host_row *known = find_host(merge, host, input->offset_ns, &slot);
		if (known && !input->recording) {
			input->offset_ns =
				time_moved(host->boottime_at_zero_ns, -known->boottime_at_zero_ns);
			break;
		}
	}
	table_each(host_row, host, &input->profile->tables[TABLE_HOSTS]) {
		const struct host_row *known = find_host(merge, host, input->offset_ns, &slot);
		struct host_row row = *host;
		row.boottime_at_zero_ns = time_moved(host->boottime_at_zero_ns, -input->offset_ns);
		int64_t key = known ? known->host : profile_add(merge->profile, TABLE_HOSTS, &row);
		map_put(&merge->hosts,
			(uintptr_t)strings_intern(&merge->profile->strings, host->name), slot,
			(uint64_t)key);
		input->keys[TABLE_HOSTS][host->host] = key;
	}
}

// A wildcard easily takes in the result of an earlier merge, which would count everything twice.
static bool check_is_new(struct merge *merge, const struct input *input, const char *name,
			 struct error *err)
{
	table_each(process_row, process, &input->profile->tables[TABLE_PROCESSES]) {
		uint64_t who = (uint64_t)input->keys[TABLE_HOSTS][process->host] << 32 ^
			       (uint64_t)process->pid;
		uint64_t when = (uint64_t)time_moved(process->start_ns, input->offset_ns);
		uint64_t first = map_get(&merge->processes, who, when);
		if (input->recording ? periods_overlap(input)
				     : first && first <= merge->recordings) {
			error_set(err, 0,
				  "%s holds a recording of process %" PRId64
				  " that an earlier file holds too; leave one of them out",
				  name, process->pid);
			err->errnum = EEXIST;
			return false;
		}
		map_put(&merge->processes, who, when, merge->recordings + 1);
	}
	return true;
}

static void copy_stacks(struct merge *merge, struct input *input)
{
	struct strings *strings = &merge->profile->strings;
	table_each(module_row, module, &input->profile->tables[TABLE_MODULES]) {
		bool added;
		uint64_t key = map_number(
			&merge->modules, (uintptr_t)strings_intern(strings, module->path),
			(uintptr_t)strings_intern(strings, module->build_id), &added);
		if (added)
			profile_add(merge->profile, TABLE_MODULES, module);
		input->keys[TABLE_MODULES][module->module] = (int64_t)key;
	}
	table_each(frame_row, frame, &input->profile->tables[TABLE_FRAMES]) {
		struct frame_row row = *frame;
		row.module = input->keys[TABLE_MODULES][frame->module];
		input->keys[TABLE_FRAMES][frame->frame] =
			stack_builder_frame(&merge->builder, &row);
	}
	int64_t *stacks = input->keys[TABLE_STACKS];
	table_each(stack_row, stack, &input->profile->tables[TABLE_STACKS])
		stacks[stack->stack] = stack_builder_push(&merge->builder, stacks[stack->parent],
							  input->keys[TABLE_FRAMES][stack->frame]);
}

// Which ranks are odd, or died first, is decided afresh, over all of them.
static void copy_findings(struct merge *merge, const struct input *input)
{
	scoped(map_fini) struct map current = { 0 };
	map_current_findings(input->profile, &current);
	struct text *last = &input->recording->last_findings;
	if (input->is_latest)
		text_truncate(last, 0);
	table_each(finding_row, finding, &input->profile->tables[TABLE_FINDINGS]) {
		if (finding_compares_ranks(finding))
			continue;
		scoped_text threads = { 0 };
		const char *list = finding->threads;
		for (const struct thread_row *thread;
		     (thread = profile_next_thread(input->profile, &list));)
			text_printf(&threads, "%s%" PRId64, threads.len ? " " : "",
				    input->keys[TABLE_THREADS][thread->thread]);
		struct finding_row row = *finding;
		row.threads = threads.at;
		row_move(&table_schemas[TABLE_FINDINGS], &row, input->offset_ns);
		int64_t key = input->keys[TABLE_FINDINGS][finding->finding] =
			periods_add_finding(merge, input, &row);
		if (input->is_latest && map_get(&current, (uint64_t)finding->finding, 0))
			text_printf(last, " %" PRId64, key);
	}
}

// A counter's id is a key of the table that its scope names.
static void copy_counters(struct merge *merge, const struct input *input)
{
	const struct profile *profile = input->profile;
	table_scan_each(counter_row, counter, &profile->tables[TABLE_COUNTERS]) {
		union any_row copy = input_translate(input, TABLE_COUNTERS, counter);
		enum table_id owner =
			same_string(counter->scope, "gpu") ? TABLE_GPUS : TABLE_PROCESSES;
		if (!same_string(counter->scope, "cpu") &&
		    (uint64_t)counter->id <= profile->tables[owner].len)
			copy.cells[offsetof(struct counter_row, id) / sizeof(int64_t)] =
				input->keys[owner][counter->id];
		profile_add(merge->profile, TABLE_COUNTERS, &copy);
	}
}

static void note_outcome(struct merge *merge, const struct input *input, const char *name)
{
	const struct profile *profile = input->profile;
	int64_t end_ns =
		time_moved(MAX(profile_meta_integer(profile, "duration_ns"), 0), input->offset_ns);
	struct merged_recording *recording = input->recording;
	if (merge->recordings && recording->inputs == 1 &&
	    (input->offset_ns > merge->end_ns || end_ns < merge->start_ns)) {
		scoped_free char *message = must_format(
			"the times of %s do not overlap those of the files before it; it is of another run, or its host's clock is off",
			name);
		profile_diagnose(merge->profile, "times-do-not-overlap", 1, message);
	}
	merge_cover(merge, input->offset_ns, end_ns);
	merge->recorded_processes = merge->profile->tables[TABLE_PROCESSES].len;
	merge->has_merged_input |= same_string(profile_meta(profile, "mode"), "merge");
	if (!merge->recordings++)
		profile_set_meta(merge->profile, "command", profile_meta(profile, "command"));
	merge->rate_hz = MAX(merge->rate_hz, profile_meta_integer(profile, "rate_hz"));
	if (!input->is_latest)
		return;
	int64_t look_ns = profile_meta_integer(profile, "last_look_ns");
	recording->last_look_ns = look_ns < 0 ? UNKNOWN : time_moved(look_ns, input->offset_ns);
	recording->zero_utc_ns = time_moved(profile_start_utc_ns(profile), -input->offset_ns);
	recording->mode = strings_intern(&merge->profile->strings, profile_meta(profile, "mode"));
	recording->exit_status = profile_meta_integer(profile, "exit_status");
	recording->verdict = verdict_named(profile_meta(profile, "verdict"));
}

bool merge_add_recording(struct merge *merge, const struct profile *profile, const char *name,
			 struct error *err)
{
	int64_t start_utc_ns = profile_start_utc_ns(profile);
	if (start_utc_ns < 0)
		return fail(
			err, 0,
			"cannot place %s in time: its meta.csv has no start_utc such as 2026-01-31T09:30:00.000000Z; if it came from rocprof's files alone, give those",
			name);
	scoped(input_fini) struct input input;
	input_init(&input, profile);
	place_in_time(merge, &input, start_utc_ns);
	if (!check_is_new(merge, &input, name, err))
		return false;
	periods_begin(merge, &input);
	// Every other table is copied row by row.
	static const bool is_special[TABLE_COUNT] = {
		[TABLE_META] = true,	    [TABLE_HOSTS] = true,    [TABLE_MODULES] = true,
		[TABLE_FRAMES] = true,	    [TABLE_STACKS] = true,   [TABLE_PROCESSES] = true,
		[TABLE_GPUS] = true,	    [TABLE_FINDINGS] = true, [TABLE_COUNTERS] = true,
		[TABLE_DIAGNOSTICS] = true, [TABLE_THREADS] = true,  [TABLE_OBJECTS] = true,
	};
	for (int id = 0; id < TABLE_COUNT; id++)
		vec_each(column, &profile->foreign_columns[id])
			foreign_names_add(&merge->profile->foreign_columns[id],
					  strings_intern(&merge->profile->strings, *column));
	copy_stacks(merge, &input);
	periods_copy_table(merge, &input, TABLE_PROCESSES);
	periods_copy_table(merge, &input, TABLE_THREADS);
	periods_copy_table(merge, &input, TABLE_OBJECTS);
	merge_copy_gpus(merge, &input, 0);
	copy_findings(merge, &input);
	copy_counters(merge, &input);
	for (int id = 0; id < TABLE_COUNT; id++)
		if (!is_special[id] && !table_schemas[id].derived)
			merge_copy_table(merge, &input, (enum table_id)id);
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS])
		periods_add_diagnostic(merge, &input, row);
	note_outcome(merge, &input, name);
	return true;
}

// As for one process tree: a stall is the verdict only if nothing else makes progress.
static enum verdict joint_verdict(uint32_t verdicts)
{
	enum verdict first = (enum verdict)__builtin_ctz(verdicts | 1U << VERDICT_UNKNOWN);
	return first > VERDICT_ABANDONED_LOCK && verdicts >> VERDICT_RUNNING & 1 ? VERDICT_RUNNING
										 : first;
}

struct shift {
	const struct schema *schema;
	int64_t offset_ns;
};

static bool shift_row(void *row, void *context)
{
	const struct shift *shift = context;
	row_move(shift->schema, row, shift->offset_ns);
	return true;
}

static void start_at_zero(struct merge *merge)
{
	struct profile *profile = merge->profile;
	for (int id = 0; merge->start_ns && id < TABLE_COUNT; id++)
		table_rewrite(&profile->tables[id], shift_row,
			      &(struct shift){ &table_schemas[id], -merge->start_ns });
	table_each(host_row, host, &profile->tables[TABLE_HOSTS]) {
		// It is not known for a host that was started after the recording was.
		int64_t boottime_ns = time_moved(host->boottime_at_zero_ns, merge->start_ns);
		host->boottime_at_zero_ns = boottime_ns >= 0 ? boottime_ns : UNKNOWN;
	}
	if (merge->zero_utc_ns != UNKNOWN)
		profile_set_start_utc(profile, time_moved(merge->zero_utc_ns, merge->start_ns));
	profile_set_meta_integer(profile, "duration_ns", merge->end_ns - merge->start_ns);
	if (merge->last_look_ns != UNKNOWN)
		profile_set_meta_integer(profile, "last_look_ns",
					 merge->last_look_ns - merge->start_ns);
}

// Each recording took its last look at its own time.
static void add_outcomes(struct merge *merge)
{
	struct profile *profile = merge->profile;
	int64_t exit_status = UNKNOWN;
	uint32_t verdicts = 0;
	scoped_text findings = { 0 };
	vec_each(entry, &merge->all) {
		const struct merged_recording *recording = *entry;
		exit_status = MAX(exit_status, recording->exit_status);
		verdicts |= 1U << recording->verdict;
		text_add(&findings, text_string(&recording->last_findings));
		merge->last_look_ns = MAX(merge->last_look_ns, recording->last_look_ns);
		vec_each(key, &recording->processes) {
			int64_t *look_ns = &profile_process(profile, (int64_t)*key)->last_look_ns;
			*look_ns = *look_ns == UNKNOWN ? recording->last_look_ns : *look_ns;
		}
	}
	profile_set_meta_integer(profile, "format_version", FORMAT_VERSION);
	profile_set_meta(profile, "psamp_version", PSAMP_VERSION);
	profile_set_meta(profile, "mode", "merge");
	profile_set_meta_integer(profile, "rate_hz", merge->rate_hz);
	profile_set_meta_integer(profile, "exit_status", exit_status);
	profile_set_meta(profile, "verdict", verdict_words[joint_verdict(verdicts)]);
	profile_set_meta(profile, "last_findings", findings.len ? findings.at + 1 : NULL);
}

// With --keep, a recording has nothing of the time after its start.
static void note_first_time(struct merge *merge)
{
	int64_t from_ns = FOREVER;
	vec_each(recording, &merge->all)
		vec_each(span, &(*recording)->spans)
			if (span->end_ns > span->start_ns)
				from_ns = MIN(from_ns, span->start_ns);
	if (from_ns > merge->start_ns && from_ns != FOREVER && !merge->traces)
		profile_set_meta_integer(merge->profile, "from_ns", from_ns - merge->start_ns);
}

// The periods of one recording make what that would have been in one piece, and can be joined with
// more of them.
static void make_one_recording(struct merge *merge, struct merged_recording *recording)
{
	struct profile *profile = merge->profile;
	merge->zero_utc_ns = recording->zero_utc_ns;
	profile_set_meta(profile, "mode", recording->mode);
	profile_set_meta(profile, "recording", recording->id);
	periods_note_gaps(merge, recording);
	if (merge->start_ns > recording->zero_ns)
		profile_set_meta_integer(profile, "period_start_ns",
					 merge->start_ns - recording->zero_ns);
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES])
		process->last_look_ns = UNKNOWN;
}

static struct profile *finish(struct merge *merge, bool is_one_recording)
{
	struct profile *profile = merge->profile;
	add_outcomes(merge);
	periods_finish(merge);
	note_first_time(merge);
	if (is_one_recording && merge->all.len)
		make_one_recording(merge, merge->all.at[0]);
	start_at_zero(merge);
	stack_builder_fini(&merge->builder);
	map_fini(&merge->hosts);
	map_fini(&merge->modules);
	map_fini(&merge->gpus);
	map_fini(&merge->processes);
	map_fini(&merge->events);
	map_fini(&merge->by_id);
	map_fini(&merge->shared);
	vec_each(recording, &merge->all) {
		vec_fini(&(*recording)->spans);
		vec_fini(&(*recording)->processes);
		text_fini(&(*recording)->last_findings);
		free(*recording);
	}
	vec_fini(&merge->all);
	vec_fini(&merge->stretches);
	free(merge);
	return profile;
}

struct profile *merge_finish_periods(struct merge *merge)
{
	return finish(merge, true);
}

struct profile *merge_finish(struct merge *merge)
{
	bool is_one_recording = merge->has_periods && merge->all.len == 1 && !merge->traces;
	struct profile *profile = finish(merge, is_one_recording);
	if (!is_one_recording)
		profile_judge_jointly(profile);
	profile_compare_ranks(profile);
	return profile;
}
