#include "report/formats/perfetto/perfetto.h"

#include "report/analysis/labels.h"
#include "report/formats/perfetto/parts.h"

// Above any that Linux gives.
#define SPARE_IDS ((int64_t)10000000)

// Perfetto takes equal ids for one process or thread. They repeat across hosts, and after an exec.
static int64_t unique_id(struct map *used, int64_t id, int64_t spare)
{
	bool added;
	map_number(used, (uint64_t)id, 0, &added);
	return added && id > 0 && id < SPARE_IDS ? id : SPARE_IDS + spare;
}

static void add_tracks(struct perfetto *perfetto)
{
	const struct profile *profile = perfetto->profile;
	int64_t count = (int64_t)profile->tables[TABLE_PROCESSES].len;
	scoped_free int64_t *pids = must_calloc((size_t)count + 1, sizeof(*pids));
	scoped(map_fini) struct map used = { 0 }, has_leader = { 0 };
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES]) {
		int64_t pid = pids[process->process] =
			unique_id(&used, process->pid, process->process);
		scoped_text name = { 0 };
		if (pid == process->pid && process->rank < 0)
			text_add(&name, process->name ?: "process");
		else
			write_process_title(&name, profile, process);
		perfetto->process_tracks[process->process] = trace_add_track(
			&perfetto->trace, (struct track){ .name = name.at, .pid = pid });
	}
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS]) {
		bool leads = false;
		if (thread->tid == profile_process(profile, thread->process)->pid)
			map_number(&has_leader, (uint64_t)thread->process, 0, &leads);
		struct track track = { .name = thread->name, .pid = pids[thread->process] };
		track.tid =
			leads ? track.pid : unique_id(&used, thread->tid, count + thread->thread);
		perfetto->thread_tracks[thread->thread] = trace_add_track(&perfetto->trace, track);
	}
}

void perfetto_add_findings(struct perfetto *perfetto)
{
	struct trace *trace = &perfetto->trace;
	int64_t track = 0;
	table_each(finding_row, finding, &perfetto->profile->tables[TABLE_FINDINGS]) {
		track = track ?: trace_add_track(trace, (struct track){ .name = "Findings" });
		trace_open_event(trace, INSTANT, track, finding->time_ns,
				 trace_name(trace, finding->kind ?: "finding"));
		trace_add_text(trace, "cause", finding->cause);
		trace_add_text(trace, "certainty", certainty_words[finding->certainty]);
		trace_add_text(trace, "summary", finding->summary);
		trace_close_event(trace);
	}
}

static void add_counters(struct perfetto *perfetto)
{
	const struct profile *profile = perfetto->profile;
	scoped(map_fini) struct map numbers = { 0 };
	int64_t machine = 0;
	scoped_vec VEC(int64_t) tracks = { 0 };
	table_scan_each(counter_row, counter, &profile->tables[TABLE_COUNTERS]) {
		bool added;
		size_t series = counter_series(&numbers, counter, &added);
		if (added) {
			const struct process_row *process = counter_process(profile, counter);
			scoped_text title = { 0 };
			write_counter_title(&title, profile, counter);
			if (!process && !machine)
				machine =
					trace_add_track(&perfetto->trace,
							(struct track){ .name = "CPUs and GPUs" });
			struct track track = {
				.name = process ? counter->name : title.at,
				.parent = process ? perfetto->process_tracks[process->process]
						  : machine,
				.unit = counter->unit ?: ""
			};
			vec_push(&tracks, trace_add_track(&perfetto->trace, track));
		}
		if (counter->value != UNKNOWN)
			trace_add_value(&perfetto->trace, *vec_item(&tracks, series - 1),
					counter->time_ns, counter->value);
	}
}

void write_perfetto(struct spool *spool, const struct profile *profile)
{
	scoped_free int64_t *process_tracks =
		must_calloc(profile->tables[TABLE_PROCESSES].len + 1, sizeof(*process_tracks));
	scoped_free int64_t *thread_tracks =
		must_calloc(profile->tables[TABLE_THREADS].len + 1, sizeof(*thread_tracks));
	struct perfetto perfetto = { .profile = profile,
				     .process_tracks = process_tracks,
				     .thread_tracks = thread_tracks,
				     .stack_tracks = thread_tracks };
	trace_init(&perfetto.trace, spool);
	add_tracks(&perfetto);
	perfetto_add_findings(&perfetto);
	perfetto_add_samples(&perfetto);
	perfetto_end_samples(&perfetto);
	perfetto_add_gpu_work(&perfetto);
	perfetto_end_gpu_work(&perfetto);
	add_counters(&perfetto);
	trace_fini(&perfetto.trace);
}
