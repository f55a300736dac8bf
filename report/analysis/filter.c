#include "report/analysis/filter.h"

#include <inttypes.h>
#include <regex.h>

#include "core/number_list.h"
#include "report/analysis/idle.h"
#include "report/analysis/window.h"

struct selection {
	const regex_t *include, *exclude;		 // NULL if not given
	bool *processes, *threads, *included, *excluded; // by key
};

bool filter_check_pattern(const char *pattern, struct error *err)
{
	regex_t regex;
	int status = regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB);
	if (status == 0) {
		regfree(&regex);
		return true;
	}
	char why[128];
	regerror(status, &regex, why, sizeof(why));
	return fail(err, 0, "%s", why);
}

static bool matches(const regex_t *regex, const char *string)
{
	return regexec(regex, string ? string : "", 0, NULL, 0) == 0;
}

// For each key of the table of threads or stacks, whether it matches; all are `otherwise` with no
// pattern.
static bool *match_all(const struct profile *profile, enum table_id id, const regex_t *regex,
		       bool otherwise)
{
	size_t count = profile->tables[id].len;
	bool *result = must_calloc(count + 1, sizeof(*result));
	if (!regex)
		return memset(result, otherwise, count + 1);
	for (int64_t key = 1; (size_t)key <= count; key++) {
		const struct frame_row *frame =
			id == TABLE_STACKS ? profile_leaf(profile, key) : NULL;
		if (frame)
			result[key] = result[profile_stack(profile, key)->parent] ||
				      matches(regex, frame->function) ||
				      (frame->file && matches(regex, frame->file)) ||
				      (frame->module &&
				       matches(regex, path_base(profile_frame_module(profile, frame)
									?: "")));
		else
			result[key] = matches(regex, profile_thread(profile, key)->name);
	}
	return result;
}

static bool *match_processes(const struct profile *profile, const struct filter *filter,
			     const regex_t *regex)
{
	bool *result = match_all(profile, TABLE_PROCESSES, NULL, !regex && !filter->ranks);
	bool is_pid = regex && !filter->process[strspn(filter->process, "0123456789")];
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES]) {
		char pid[24];
		format_array(pid, "%" PRId64, process->pid);
		bool is_named =
			!regex ||
			(is_pid ? same_string(pid, filter->process)
				: matches(regex, pid) || matches(regex, process->command) ||
					  (process->title && matches(regex, process->title)));
		result[process->process] =
			is_named && (!filter->ranks ||
				     (process->rank >= 0 &&
				      number_list_has(filter->ranks, process->rank, NULL) > 0));
	}
	return result;
}

static regex_t *compile(const char *pattern, regex_t *regex)
{
	return pattern && regcomp(regex, pattern, REG_EXTENDED | REG_NOSUB) == 0 ? regex : NULL;
}

static bool has_stack(const struct selection *selection, int64_t stack)
{
	return selection->included[stack] && !selection->excluded[stack];
}

static bool is_selected(const struct selection *selection, const struct schema *schema,
			const void *row)
{
	schema_each(column, schema)
	{
		if (!column->is_subject)
			continue;
		const char *subject = *cell_text(row, column);
		return (!selection->include || matches(selection->include, subject)) &&
		       !(selection->exclude && matches(selection->exclude, subject));
	}
	const struct column *stack = schema_key_to(schema, TABLE_STACKS);
	return !stack || has_stack(selection, *cell_integer(row, stack));
}

// A finding's threads, those that are stuck behind them, and each rank's main thread.
static bool *find_involved(const struct profile *profile)
{
	bool *involved = match_all(profile, TABLE_THREADS, NULL, false);
	table_each(finding_row, finding, &profile->tables[TABLE_FINDINGS]) {
		const char *list = finding->threads;
		for (const struct thread_row *thread;
		     (thread = profile_next_thread(profile, &list));)
			involved[thread->thread] = true;
	}
	table_scan_each(wait_row, wait, &profile->tables[TABLE_WAITS])
		involved[wait->thread] |= profile->tables[TABLE_FINDINGS].len &&
					  wait->description && wait->holder_process;
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS]) {
		const struct process_row *process = profile_process(profile, thread->process);
		involved[thread->thread] |= process->rank >= 0 && thread->tid == process->pid;
	}
	return involved;
}

static int64_t process_of(const struct profile *profile, const struct schema *schema,
			  const void *row)
{
	const struct thread_row *thread =
		profile_thread(profile, *cell_integer(row, schema_key_to(schema, TABLE_THREADS)));
	const struct column *process = schema_key_to(schema, TABLE_PROCESSES);
	return thread ? thread->process : process ? *cell_integer(row, process) : 0;
}

// Totals belong to no one thread.
static bool is_call_selected(void *row, void *context)
{
	const struct selection *selection = context;
	return selection->processes[((const struct call_row *)row)->process] &&
	       is_selected(selection, &table_schemas[TABLE_CALLS], row);
}

struct counter_selection {
	const struct selection *selection;
	struct map launches; // by process and start; with an unknown start, any of the process's
};

static bool is_counter_selected(void *row, void *context)
{
	const struct counter_selection *wanted = context;
	const struct gpu_counter_row *counter = row;
	return wanted->selection->processes[counter->process] &&
	       is_selected(wanted->selection, &table_schemas[TABLE_GPU_COUNTERS], row) &&
	       (wanted->selection->threads[0] ||
		map_get(&wanted->launches, (uint64_t)counter->process,
			(uint64_t)counter->start_ns));
}

// A counter has no thread, so it goes with its launch. Returns whether any is left.
static bool keep_gpu_counters(struct profile *profile, const struct selection *selection)
{
	if (!profile->tables[TABLE_GPU_COUNTERS].len)
		return false;
	struct counter_selection wanted = { .selection = selection };
	table_scan_each(gpu_kernel_row, kernel, &profile->tables[TABLE_GPU_KERNELS])
		map_put(&wanted.launches, (uint64_t)kernel->process, (uint64_t)kernel->start_ns, 1);
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS])
		if (selection->threads[thread->thread])
			map_put(&wanted.launches, (uint64_t)thread->process, (uint64_t)UNKNOWN, 1);
	table_rewrite(&profile->tables[TABLE_GPU_COUNTERS], is_counter_selected, &wanted);
	map_fini(&wanted.launches);
	return profile->tables[TABLE_GPU_COUNTERS].len;
}

// Returns whether anything is selected.
static bool keep_selected(struct profile *profile, const struct selection *selection)
{
	bool any = false;
	scoped_free bool *involved = find_involved(profile);
	scoped(window_fini) struct window looks;
	window_init(&looks, profile, -1, -1);
	for (int id = 0; id < TABLE_COUNT; id++) {
		const struct schema *schema = &table_schemas[id];
		const struct column *owner = schema_key_to(schema, TABLE_THREADS);
		if (!schema->streamed || !owner)
			continue;
		struct table kept;
		table_init(&kept, schema);
		struct table_scan scan = { .table = &profile->tables[id] };
		for (const void *row; (row = table_scan_next(&scan));) {
			int64_t thread = *cell_integer(row, owner);
			bool is_kept = selection->threads[thread] &&
				       selection->processes[process_of(profile, schema, row)] &&
				       is_selected(selection, schema, row);
			any |= is_kept && (id == TABLE_SAMPLES || id == TABLE_GPU_KERNELS);
			if (is_kept)
				table_append(&kept, row);
			else if (involved[thread])
				window_cut(&looks, (enum table_id)id, row, &kept);
		}
		table_replace(&profile->tables[id], &kept);
	}
	table_rewrite(&profile->tables[TABLE_CALLS], is_call_selected, (void *)selection);
	return keep_gpu_counters(profile, selection) || any;
}

bool profile_filter(struct profile *profile, const struct filter *filter)
{
	if (!filter->threads && !filter->include && !filter->exclude && !filter->process &&
	    !filter->ranks)
		return true;
	profile_mark_idle(profile);
	bool was_empty = !profile->tables[TABLE_SAMPLES].len &&
			 !profile->tables[TABLE_GPU_KERNELS].len &&
			 !profile->tables[TABLE_GPU_COUNTERS].len;
	regex_t room[4];
	regex_t *patterns[] = { compile(filter->threads, &room[0]),
				compile(filter->include, &room[1]),
				compile(filter->exclude, &room[2]),
				compile(filter->process, &room[3]) };
	scoped_free bool *processes = match_processes(profile, filter, patterns[3]);
	scoped_free bool *threads = match_all(profile, TABLE_THREADS, patterns[0], true);
	scoped_free bool *included = match_all(profile, TABLE_STACKS, patterns[1], true);
	scoped_free bool *excluded = match_all(profile, TABLE_STACKS, patterns[2], false);
	bool any = keep_selected(profile, &(struct selection){ patterns[1], patterns[2], processes,
							       threads, included, excluded });
	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
		if (patterns[i])
			regfree(patterns[i]);
	return any || was_empty;
}
